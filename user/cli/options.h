#pragma once

#include "capture/capture.h"
#include "cli/agent_options.h"

enum exit_status {
	EXIT_CLEAN,
	EXIT_FAILED,
	EXIT_USAGE,
	EXIT_LEAK
};

enum command {
	COMMAND_TRACE,
	COMMAND_DOCTOR,
	COMMAND_AGENT,
	COMMAND_AGENT_HELP,
	COMMAND_HELP,
	COMMAND_VERSION
};

struct options {
	enum command command;
	pid_t *pids;
	size_t pid_count;
	const char *cgroup;
	char *const *argv; /* of the command to start, or NULL */
	const char *output;
	uint64_t duration_ns;	       /* 0 for no limit */
	uint64_t snapshot_interval_ns; /* 0 for none */
	unsigned int emit;
	bool whole_stacks;
	struct owner_rules owners;
	const char **debug_dirs;
	struct capture_options capture;
	struct agent_options agent;
};

/* Logs one line on failure. @options must be cleared either way. */
int options__parse(struct options *options, int argc, char **argv);
void options__clear(struct options *options);
void options__print_help(void);

/* Logs that @option needs @expected, and returns -EINVAL. */
int options__refuse(const char *option, const char *value, const char *expected);
/* Takes from 1 to @most bytes, with K, M or G. */
bool options__read_size(const char *text, uint64_t most, uint64_t *size);
