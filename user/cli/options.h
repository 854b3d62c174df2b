/* What the command line asked for. option_table.c says which option fills each field. */
#pragma once

#include <regex.h>

#include "analysis/analysis.h"
#include "analysis/comparison.h"
#include "trace/read/reader.h"
#include "capture/capture.h"
#include "agent/http.h"

enum command {
	COMMAND_TRACE,
	COMMAND_TOP,
	COMMAND_INSPECT,
	COMMAND_DOCTOR,
	COMMAND_AGENT,
	COMMAND_REPORT,
	COMMAND_DIFF,
	COMMAND_EXPORT,
	COMMAND_COUNT
};

enum export_format {
	EXPORT_INSIGHT,
	EXPORT_CSV,
	EXPORT_PPROF,
	EXPORT_PERFETTO,
	EXPORT_TORCH_SNAPSHOT,
	EXPORT_UNSET
};

struct pid_list {
	pid_t *pids;
	size_t count;
};

struct agent_options {
	struct http_options http;
	regex_t *match;	    /* may be NULL */
	const char *record; /* may be NULL */
	uint64_t record_size, max_memory;
};

struct options {
	enum command command;
	bool wants_help, wants_version;
	struct pid_list processes;
	const char *output; /* the trace, the page or the export */
	bool whole_stacks;

	/* For live processes. */
	const char *cgroup;
	bool no_children, no_inspect;
	char *const *argv;	       /* of the command to start, or NULL */
	uint64_t duration_ns;	       /* 0 for no limit */
	uint64_t snapshot_interval_ns; /* 0 for none */
	unsigned int emit;
	struct owner_rules owners;
	const char **debug_dirs; /* NULL-terminated */
	struct capture_options capture;
	struct agent_options agent;

	/* For saved traces. */
	struct inputs inputs;
	bool is_json, fails_on_leak;
	uint64_t top;
	struct question question;
	uint64_t steps[SIDE_COUNT];
	enum alignment alignment;
	enum export_format format;
};
