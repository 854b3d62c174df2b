#include "cli/options.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/offline.h"
#include "cli/size.h"
#include "formats/jsonl.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define DEFAULT_RING_SIZE (16UL << 20)
#define MAX_SIZE (1UL << 30)
#define MAX_SECONDS 1e9

enum {
	OPT_CGROUP = 256,
	OPT_NO_CHILDREN,
	OPT_PROBES,
	OPT_EMIT,
	OPT_STACKS,
	OPT_OWNERS,
	OPT_WHOLE_STACKS,
	OPT_RING_SIZE,
	OPT_SAMPLE_BYTES,
	OPT_MAX_OVERHEAD,
	OPT_SNAPSHOT_INTERVAL,
	OPT_PROC_ROOT,
	OPT_DEBUG_DIR,
	OPT_BTF,
};

static const struct option long_options[] = {
	{ "pid", required_argument, NULL, 'p' },
	{ "cgroup", required_argument, NULL, OPT_CGROUP },
	{ "no-children", no_argument, NULL, OPT_NO_CHILDREN },
	{ "duration", required_argument, NULL, 'd' },
	{ "output", required_argument, NULL, 'o' },
	{ "probes", required_argument, NULL, OPT_PROBES },
	{ "emit", required_argument, NULL, OPT_EMIT },
	{ "stacks", required_argument, NULL, OPT_STACKS },
	{ "whole-stacks", no_argument, NULL, OPT_WHOLE_STACKS },
	{ "owners", required_argument, NULL, OPT_OWNERS },
	{ "sample-bytes", required_argument, NULL, OPT_SAMPLE_BYTES },
	{ "max-overhead", required_argument, NULL, OPT_MAX_OVERHEAD },
	{ "ring-size", required_argument, NULL, OPT_RING_SIZE },
	{ "snapshot-interval", required_argument, NULL, OPT_SNAPSHOT_INTERVAL },
	{ "proc-root", required_argument, NULL, OPT_PROC_ROOT },
	{ "debug-dir", required_argument, NULL, OPT_DEBUG_DIR },
	{ "btf", required_argument, NULL, OPT_BTF },
	{ "listen", required_argument, NULL, OPT_LISTEN },
	{ "match", required_argument, NULL, OPT_MATCH },
	{ "tls-cert", required_argument, NULL, OPT_TLS_CERT },
	{ "tls-key", required_argument, NULL, OPT_TLS_KEY },
	{ "token-file", required_argument, NULL, OPT_TOKEN_FILE },
	{ "record", required_argument, NULL, OPT_RECORD },
	{ "record-size", required_argument, NULL, OPT_RECORD_SIZE },
	{ "max-memory", required_argument, NULL, OPT_MAX_MEMORY },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

int options__refuse(const char *option, const char *value, const char *expected)
{
	log_line("%s: cannot use '%s'; give %s", option, value, expected);
	return -EINVAL;
}

/* `-p "$(pgrep server)"` separates with newlines, and pidof with spaces. */
static int parse_list(struct options *options, const char *option, const char *list,
		      bool (*add)(struct options *, const char *), const char *expected)
{
	char *copy = xstrdup(list), *rest;
	const char *item = strtok_r(copy, ", \t\r\n", &rest);
	int err = item ? 0 : options__refuse(option, list, expected);

	for (; item && !err; item = strtok_r(NULL, ", \t\r\n", &rest))
		if (!add(options, item))
			err = options__refuse(option, item, expected);
	free(copy);
	return err;
}

static bool add_pid(struct options *options, const char *item)
{
	char *end;
	long pid = strtol(item, &end, 10);

	if (*end || pid <= 0 || pid > INT_MAX)
		return false;
	options->pids = array_grow(options->pids, options->pid_count, sizeof(pid_t));
	options->pids[options->pid_count++] = (pid_t)pid;
	return true;
}

static bool add_provider(struct options *options, const char *item)
{
	return provider_choice__add(&options->capture.providers, item);
}

static bool add_emit(struct options *options, const char *item)
{
	for (size_t i = 0; emit_names[i]; i++) {
		if (!strcasecmp(item, emit_names[i])) {
			options->emit |= 1U << i;
			return true;
		}
	}
	return false;
}

static bool add_stack_kind(struct options *options, const char *item)
{
	bool native = !strcasecmp(item, "native"), python = !strcasecmp(item, "python");

	options->capture.programs.native_stacks |= native;
	options->capture.programs.python_stacks |= python;
	return native || python || !strcasecmp(item, "none");
}

static int parse_seconds(const char *option, const char *text, bool may_be_zero, uint64_t *ns)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end != text && !*end && seconds >= 0 && seconds <= MAX_SECONDS) {
		*ns = (uint64_t)(seconds * NS_PER_SECOND);
		if (*ns >= NS_PER_MS || (may_be_zero && !*ns))
			return 0;
	}
	return options__refuse(option, text, "a number of seconds, such as 30 or 0.5");
}

static int parse_size(const char *option, const char *text, uint64_t *size)
{
	if (size__read(text, size) && *size && *size <= MAX_SIZE)
		return 0;
	return options__refuse(option, text, "a size from 1 to 1G, such as 64M");
}

static int parse_sample_bytes(const char *text, uint64_t *bytes)
{
	int err = parse_size("--sample-bytes", text, bytes);

	if (*bytes == 1)
		*bytes = 0;
	return err;
}

static int parse_percent(const char *text, double *share)
{
	char *end;
	double percent = strtod(text, &end);

	if (end == text || end[*end == '%'] || !(percent >= 0 && percent <= 100))
		return options__refuse("--max-overhead", text,
				       "a percentage from 0 to 100, such as 1 or 0.5");
	*share = percent / 100;
	return 0;
}

static int parse_ring_size(const char *text, size_t *size)
{
	uint64_t bytes;

	if (parse_size("--ring-size", text, &bytes))
		return -EINVAL;
	/* The kernel takes only a power of two of whole pages. */
	for (*size = (size_t)getpagesize(); *size < bytes;)
		*size *= 2;
	return 0;
}

static void add_debug_dir(struct options *options, const char *dir)
{
	size_t count = 0;

	while (options->debug_dirs[count])
		count++;
	options->debug_dirs[count] = dir;
}

static int apply(struct options *options, int option, const char *value)
{
	struct program_options *programs = &options->capture.programs;

	switch (option) {
	case 'p':
		return parse_list(options, "-p", value, add_pid, "process ids, such as 812,813");
	case 'd':
		return parse_seconds("-d", value, false, &options->duration_ns);
	case OPT_SNAPSHOT_INTERVAL:
		return parse_seconds("--snapshot-interval", value, true,
				     &options->snapshot_interval_ns);
	case OPT_PROBES:
		return parse_list(
			options, "--probes", value, add_provider,
			"auto, ascend, cuda, mstx, torch-npu, torch-cuda, ggml, torch-cpu, libc, "
			"launch, ops, adump or mbuf");
	case OPT_EMIT:
		return parse_list(options, "--emit", value, add_emit,
				  "event, block, allocation or python_trace");
	case OPT_STACKS:
		programs->native_stacks = programs->python_stacks = false;
		return parse_list(options, "--stacks", value, add_stack_kind,
				  "native, python or none");
	case OPT_OWNERS:
		return owner_rules__load(&options->owners, value);
	case OPT_SAMPLE_BYTES:
		return parse_sample_bytes(value, &programs->sample_bytes);
	case OPT_MAX_OVERHEAD:
		return parse_percent(value, &options->capture.max_overhead);
	case OPT_RING_SIZE:
		return parse_ring_size(value, &programs->ring_size);
	case 'o':
		options->output = value;
		break;
	case OPT_WHOLE_STACKS:
		options->whole_stacks = true;
		break;
	case OPT_CGROUP:
		options->cgroup = value;
		break;
	case OPT_NO_CHILDREN:
		programs->follow_children = false;
		break;
	case OPT_PROC_ROOT:
		options->capture.proc_root = value;
		break;
	case OPT_DEBUG_DIR:
		add_debug_dir(options, value);
		break;
	case OPT_BTF:
		programs->btf_path = value;
		break;
	default:
		return agent_options__apply(options, option, value);
	}
	return 0;
}

static int check_targets(const struct options *options)
{
	bool attaches = options->pid_count || options->cgroup;
	const char *problem = NULL;

	if (options->command == COMMAND_DOCTOR && options->argv)
		problem = "doctor starts no command; give -p PID";
	else if (options->command == COMMAND_TRACE && !attaches && !options->argv)
		problem = "nothing to trace; give -p PID, --cgroup PATH or -- COMMAND (see --help)";
	else if (options->command == COMMAND_TRACE && attaches && options->argv)
		problem = "give either running processes or -- COMMAND, not both";
	if (problem)
		log_line("%s", problem);
	return problem ? -EINVAL : 0;
}

static int refuse_option(int result, char **argv)
{
	const char letter[] = { '-', (char)optopt, '\0' };
	const char *word = argv[optind - 1];

	if (result == ':')
		log_line("%s needs a value; see --help", strncmp(word, "--", 2) ? letter : word);
	else if (optopt >= OPT_CGROUP || optopt == 'h' || optopt == 'V')
		log_line("%.*s takes no value; see --help", (int)strcspn(word, "="), word);
	else
		log_line("unknown option %s; see --help", optopt ? letter : word);
	return -EINVAL;
}

static int read_options(struct options *options, int argc, char **argv)
{
	int option, index = 0, err = 0;

	optind = 0;
	while (!err &&
	       (option = getopt_long(argc, argv, "+:p:d:o:hV", long_options, &index)) != -1) {
		if (option == '?' || option == ':')
			return refuse_option(option, argv);
		/* In `-o -- COMMAND`, getopt takes the dashes for the file's name. */
		if (optarg == argv[optind - 1] && !strcmp(optarg, "--")) {
			log_line("%s needs a value before --; see --help", argv[optind - 2]);
			return -EINVAL;
		}
		if (option >= FIRST_AGENT_OPTION && options->command != COMMAND_AGENT) {
			log_line("--%s is an option of the agent; see `memscope-bpf agent --help`",
				 long_options[index].name);
			return -EINVAL;
		}
		if (option == 'h')
			options->wants_help = true;
		else if (option == 'V')
			options->wants_version = true;
		else
			err = apply(options, option, optarg);
	}
	return err;
}

static enum command command_named(const char *word)
{
	if (!strcmp(word, "doctor"))
		return COMMAND_DOCTOR;
	return !strcmp(word, "agent") ? COMMAND_AGENT : COMMAND_TRACE;
}

/* A stray word is never started: it may be a mistyped subcommand, and we are root. */
static int refuse_word(const struct options *options, const char *word)
{
	const char *remedy = "see --help";

	if (command_named(word) != COMMAND_TRACE || offline_command_named(word))
		remedy = "a subcommand comes first, before its options";
	else if (options->command != COMMAND_AGENT && !word[strspn(word, "0123456789,")])
		remedy = "give process ids after -p, joined by commas";
	else if (options->command == COMMAND_TRACE)
		remedy = "put a command to start after --, or see --help";
	log_line("unexpected argument '%s'; %s", word, remedy);
	return -EINVAL;
}

int options__parse(struct options *options, int argc, char **argv)
{
	*options = (struct options){
		.command = argc > 1 ? command_named(argv[1]) : COMMAND_TRACE,
		.snapshot_interval_ns = 10 * NS_PER_SECOND,
		.debug_dirs = xcalloc((size_t)argc + 1, sizeof(char *)),
		.capture.programs = { DEFAULT_RING_SIZE, .native_stacks = true,
				      .python_stacks = true, .follow_children = true },
		.capture.proc_root = "/proc",
	};
	options->capture.debug_dirs = options->debug_dirs;
	if (options->command == COMMAND_AGENT)
		agent_options__set_defaults(options);
	if (options->command != COMMAND_TRACE) {
		argc--;
		argv++;
	}
	if (read_options(options, argc, argv))
		return -EINVAL;
	if (options->wants_help || options->wants_version)
		return 0;
	if (optind < argc && strcmp(argv[optind - 1], "--") != 0)
		return refuse_word(options, argv[optind]);
	options->argv = optind < argc ? argv + optind : NULL;
	if (options->command == COMMAND_AGENT && agent_options__check(options))
		return -EINVAL;
	if (!options->emit)
		options->emit = EMIT_EVENT | EMIT_BLOCK;
	options->capture.programs.python_trace = options->emit & EMIT_PYTHON_TRACE;
	if (!options->capture.providers.named)
		options->capture.providers.automatic = true;
	return check_targets(options);
}

void options__clear(struct options *options)
{
	agent_options__clear(&options->agent);
	free(options->pids);
	owner_rules__clear(&options->owners);
	free(options->debug_dirs);
}
