/* The options that only `agent` takes. It shares the others with tracing. */
#pragma once

#include <regex.h>
#include <stdint.h>

#include "fleet/http.h"

#define AGENT_DEFAULT_ADDRESS "127.0.0.1:9477"
#define FIRST_AGENT_OPTION 512

enum {
	OPT_LISTEN = FIRST_AGENT_OPTION,
	OPT_MATCH,
	OPT_TLS_CERT,
	OPT_TLS_KEY,
	OPT_TOKEN_FILE,
	OPT_RECORD,
	OPT_RECORD_SIZE,
	OPT_MAX_MEMORY,
};

struct agent_options {
	struct http_options http;
	regex_t *match;	    /* may be NULL */
	const char *record; /* may be NULL */
	uint64_t record_size, max_memory;
};

struct options;

void agent_options__set_defaults(struct options *options);
/* Both log one line on failure. */
int agent_options__apply(struct options *options, int option, const char *value);
int agent_options__check(const struct options *options);
void agent_options__clear(struct agent_options *agent);
