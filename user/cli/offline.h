/* The commands that read saved traces, and need no root. */
#pragma once

#include "analysis/comparison.h"

enum offline_command {
	OFFLINE_REPORT = 1 << 0,
	OFFLINE_DIFF = 1 << 1,
	OFFLINE_EXPORT = 1 << 2
};

enum export_format {
	EXPORT_UNSET,
	EXPORT_INSIGHT,
	EXPORT_CSV,
	EXPORT_PPROF,
	EXPORT_PERFETTO
};

struct offline_options {
	enum offline_command command;
	struct inputs inputs;
	bool wants_help, is_json, fails_on_leak, whole_stacks;
	uint64_t top;
	const char *output; /* the page, or the export */
	struct question question;
	uint64_t steps[SIDE_COUNT];
	enum alignment alignment;
	enum export_format format;
};

/* 0 if @word names none. */
enum offline_command offline_command_named(const char *word);
/* argv[0] is the command. Logs one line on failure. @options must be cleared either way. */
int offline_options__parse(struct offline_options *options, int argc, char **argv);
void offline_options__clear(struct offline_options *options);
void offline_options__print_help(enum offline_command command);
