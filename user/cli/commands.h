/* Each returns the exit status. */
#pragma once

#include "cli/options.h"

enum exit_status {
	EXIT_CLEAN,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_LEAK
};

int command_trace(const struct options *options);
int command_agent(const struct options *options);
int command_doctor(const struct options *options);
int command_report(const struct options *options);
int command_diff(const struct options *options);
int command_export(const struct options *options);
