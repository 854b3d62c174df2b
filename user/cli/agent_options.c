#include "cli/agent_options.h"

#include <errno.h>
#include <stdlib.h>

#include "cli/options.h"
#include "cli/size.h"
#include "util/log.h"
#include "util/mem.h"

#define MIB (1ULL << 20)
#define MIN_RECORD_SIZE (16 * MIB)
#define MIN_MEMORY (64 * MIB)
#define MAX_CAP (1ULL << 40)

void agent_options__set_defaults(struct options *options)
{
	struct capture_options *capture = &options->capture;

	http_options__set_address(&options->agent.http, AGENT_DEFAULT_ADDRESS);
	options->agent.record_size = 1024 * MIB;
	options->agent.max_memory = 256 * MIB;
	capture->max_overhead = 0.01;
	capture->programs.sample_bytes = MIB / 2;
	capture->programs.ring_size = 4 * MIB;
	/* A child is sampled on its own merits: it may run anything, and in any cgroup. */
	capture->programs.follow_children = false;
}

void agent_options__clear(struct agent_options *agent)
{
	if (agent->match)
		regfree(agent->match);
	free(agent->match);
	agent->match = NULL;
}

static int set_match(struct agent_options *agent, const char *pattern)
{
	regex_t *match = xcalloc(1, sizeof(*match));

	agent_options__clear(agent);
	if (regcomp(match, pattern, REG_EXTENDED | REG_NOSUB)) {
		free(match);
		return options__refuse("--match", pattern,
				       "an extended regular expression, such as 'vllm|mindie'");
	}
	agent->match = match;
	return 0;
}

static int set_cap(const char *option, const char *text, uint64_t least, const char *expected,
		   uint64_t *cap)
{
	return size__read(text, cap) && *cap >= least && *cap <= MAX_CAP ?
		       0 :
		       options__refuse(option, text, expected);
}

int agent_options__apply(struct options *options, int option, const char *value)
{
	struct agent_options *agent = &options->agent;

	switch (option) {
	case OPT_LISTEN:
		if (!http_options__set_address(&agent->http, value))
			return options__refuse(
				"--listen", value,
				"a numeric address and a port, such as " AGENT_DEFAULT_ADDRESS
				" or [::1]:9477");
		break;
	case OPT_MATCH:
		return set_match(agent, value);
	case OPT_RECORD_SIZE:
		return set_cap("--record-size", value, MIN_RECORD_SIZE, "a size from 16M to 1024G",
			       &agent->record_size);
	case OPT_MAX_MEMORY:
		return set_cap("--max-memory", value, MIN_MEMORY, "a size from 64M to 1024G",
			       &agent->max_memory);
	case OPT_TLS_CERT:
		agent->http.certificate = value;
		break;
	case OPT_TLS_KEY:
		agent->http.key = value;
		break;
	case OPT_TOKEN_FILE:
		agent->http.token_file = value;
		break;
	case OPT_RECORD:
		agent->record = value;
		break;
	}
	return 0;
}

int agent_options__check(const struct options *options)
{
	const struct agent_options *agent = &options->agent;
	const char *problem = NULL;

	if (options->pid_count || options->argv)
		problem = "the agent finds its own processes; narrow them with --cgroup or --match";
	else if (options->output || options->emit)
		problem = "the agent takes neither -o nor --emit; keep traces with --record DIR";
	else if (!agent->http.certificate != !agent->http.key)
		problem = "TLS needs both --tls-cert and --tls-key";
	else if (options->capture.programs.ring_size > agent->max_memory / 4)
		problem = "--ring-size counts as memory; give a --max-memory four times as large";
	if (problem)
		log_line("%s", problem);
	return problem ? -EINVAL : 0;
}
