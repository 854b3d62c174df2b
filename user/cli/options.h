/* The command line of tracing, doctor and agent. Those of the other commands are in offline.h. */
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
	COMMAND_AGENT
};

struct options {
	enum command command;
	bool wants_help, wants_version;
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

/* Logs that @option needs @expected, and returns -EINVAL. */
int options__refuse(const char *option, const char *value, const char *expected);
