/* Each returns the exit status. */
#pragma once

#include "cli/options.h"

enum exit_status {
	EXIT_CLEAN,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_LEAK,
	EXIT_INCONCLUSIVE
};

int command_trace(const struct options *options);
int command_inspect(const struct options *options);
int command_agent(const struct options *options);
int command_doctor(const struct options *options);
/* Text or JSON, as @options ask. */
struct view *open_view(const struct options *options, FILE *out, const struct stream *stream);

int command_report(const struct options *options);
int command_diff(const struct options *options);
int command_export(const struct options *options);
