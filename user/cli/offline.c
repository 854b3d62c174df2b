#include "cli/offline.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/size.h"
#include "formats/read/values.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define DEFAULT_TOP 5
#define DEFAULT_IDLE_TICKS 3000
#define TOP_UNSET UINT64_MAX
/* As seconds, this is three centuries; as a timestamp, long ago. */
#define FIRST_TIMESTAMP 10000000000ULL
#define ANSWERS (OFFLINE_REPORT | OFFLINE_DIFF)
#define ALL (ANSWERS | OFFLINE_EXPORT)
#define FIRST_LONG_ONLY 256

static const char *const command_names[] = { "report", "diff", "export", NULL };

static int index_of(const char *const *words, const char *word)
{
	for (int i = 0; words[i]; i++)
		if (!strcasecmp(words[i], word))
			return i;
	return -1;
}

enum offline_command offline_command_named(const char *word)
{
	int index = index_of(command_names, word);

	return index < 0 ? 0 : 1U << index;
}

static bool parse_count(const char *text, uint64_t limit, uint64_t *value)
{
	return parse_number(text, value) && *value <= limit;
}

/* Two numbers with @separator between them. */
static bool parse_pair(const char *text, char separator, uint64_t *first, uint64_t *second)
{
	char *copy = xstrdup(text), *rest = strchr(copy, separator);
	bool is_valid;

	if (rest)
		*rest++ = '\0';
	is_valid = rest && parse_number(copy, first) && parse_number(rest, second);
	free(copy);
	return is_valid;
}

static bool parse_moment(const char *text, struct moment *moment)
{
	char *end;
	double seconds = strtod(text, &end);

	moment->is_set = true;
	if (parse_count(text, INT64_MAX, &moment->ns) && moment->ns >= FIRST_TIMESTAMP)
		return true;
	moment->is_relative = true;
	moment->ns = to_bytes(seconds * NS_PER_SECOND);
	return end != text && (!*end || !strcmp(end, "s")) && seconds >= 0 && seconds < 1e9;
}

static bool add_int(int **list, size_t *count, const char *text, int value_if_null)
{
	uint64_t value = 0;

	if (text && !parse_count(text, INT_MAX, &value))
		return false;
	*list = array_grow(*list, *count, sizeof(int));
	(*list)[(*count)++] = text ? (int)value : value_if_null;
	return true;
}

enum option_id {
	OPT_OUTPUT = 'o',
	OPT_PID = 'p',
	OPT_HELP = 'h',
	OPT_JSON = FIRST_LONG_ONLY,
	OPT_HTML,
	OPT_TOP,
	OPT_FAIL_ON_LEAK,
	OPT_WHOLE_STACKS,
	OPT_AT,
	OPT_WATCH,
	OPT_TASK,
	OPT_MARK,
	OPT_MARK_INDEX,
	OPT_IDLE_TICKS,
	OPT_STEPS,
	OPT_ALIGN,
	OPT_FORMAT,
	OPT_DEVICE,
	OPT_TYPE,
	OPT_FROM,
	OPT_TO,
	OPT_MIN_SIZE,
	OPT_MAX_SIZE
};

#define A_TIME "seconds from the start, such as 12.5, or a time_ns"
#define A_SIZE "a size, such as 4096 or 2M"

static const struct known_option {
	enum option_id id;
	unsigned int commands;
	const char *name, *value, *help, *expected;
} known[] = {
	{ OPT_JSON, ANSWERS, "json", NULL, "print one JSON object", NULL },
	{ OPT_HTML, OFFLINE_REPORT, "html", "OUT", "also write a page with charts", NULL },
	{ OPT_TOP, ANSWERS, "top", "N",
	  "rows of each table (default 5, and all in JSON; 0 for all)", "a number" },
	{ OPT_FAIL_ON_LEAK, OFFLINE_REPORT, "fail-on-leak", NULL, "exit with 3 if there is a leak",
	  NULL },
	{ OPT_WHOLE_STACKS, OFFLINE_REPORT, "whole-stacks", NULL,
	  "show every Python and native frame, in call order", NULL },
	{ OPT_AT, OFFLINE_REPORT, "at", "TIME", "show who held memory then, and not at the peak",
	  A_TIME },
	{ OPT_WATCH, OFFLINE_REPORT, "watch", "ADDR",
	  "list every block and operator that touched an address",
	  "an address, such as 0x12c041400000" },
	{ OPT_TASK, OFFLINE_REPORT, "task", "[STREAM:]TASK", "look up a task in the Adump records",
	  "ids, such as 2:17" },
	{ OPT_MARK, OFFLINE_REPORT, "mark", "TEXT", "find leaks between three marks with this text",
	  NULL },
	{ OPT_MARK_INDEX, OFFLINE_REPORT, "mark-index", "N",
	  "the first of the three, from 0 (default 0)", "a number" },
	{ OPT_IDLE_TICKS, OFFLINE_REPORT, "idle-ticks", "N",
	  "operators between two uses of an idle block (default 3000)", "a number" },
	{ OPT_STEPS, OFFLINE_DIFF, "steps", "M,N", "compare step M of the first trace with step N",
	  "two steps from 1, such as 2,5" },
	{ OPT_ALIGN, OFFLINE_DIFF, "align", "WHAT", "op, kernel, none (default op)",
	  "op, kernel or none" },
	{ OPT_FORMAT, OFFLINE_EXPORT, "format", "FORMAT", "insight, csv, pprof, perfetto",
	  "insight, csv, pprof or perfetto" },
	{ OPT_OUTPUT, OFFLINE_EXPORT, "output", "OUT", "the file to write; - for stdout", NULL },
	{ OPT_PID, ALL, "pid", "LIST", "only these processes", "process ids, such as 812,813" },
	{ OPT_DEVICE, ALL, "device", "LIST", "only these devices: numbers, `host` or `unknown`",
	  "device numbers, host or unknown, such as 0,1" },
	{ OPT_TYPE, ALL, "type", "LIST", "only these pools, such as HAL,PTA",
	  "types, such as HAL,PTA" },
	{ OPT_FROM, ALL, "from", "TIME", "as if tracing had begun then", A_TIME },
	{ OPT_TO, ALL, "to", "TIME", "as if tracing had stopped then", A_TIME },
	{ OPT_MIN_SIZE, ALL, "min-size", "BYTES",
	  "only blocks of at least this size; K, M and G allowed", A_SIZE },
	{ OPT_MAX_SIZE, ALL, "max-size", "BYTES", "only blocks of at most this size", A_SIZE },
	{ OPT_HELP, ALL, "help", NULL, "print this", NULL },
};

void offline_options__print_help(enum offline_command command)
{
	if (command == OFFLINE_REPORT)
		puts("Usage: memscope-bpf report [OPTION...] FILE...\n\n"
		     "Shows peaks, suspected leaks, owners and out-of-memory records.");
	else if (command == OFFLINE_DIFF)
		puts("Usage: memscope-bpf diff [OPTION...] BASE COMPARE\n"
		     "       memscope-bpf diff [OPTION...] --steps M,N FILE\n"
		     "       memscope-bpf diff [OPTION...] FILE FILE FILE...\n\n"
		     "Compares two traces, or two steps, by pool, stack, owner and operator.\n"
		     "Given more, it compares their hosts.");
	else
		puts("Usage: memscope-bpf export --format FORMAT [OPTION...] FILE... -o OUT\n\n"
		     "Writes a trace for MindStudio Insight, msMemScope, pprof or Perfetto.");
	puts("A file is a trace, plain or gzipped, or msMemScope's CSV or database; - is stdin.\n"
	     "TIME is " A_TIME ".\n");
	for (const struct known_option *option = known; option < known + ARRAY_SIZE(known);
	     option++) {
		const char letter[] = { '-', (char)option->id, ',', '\0' };

		if (option->commands & command)
			printf("  %3s --%s %-*s %s\n", option->id < FIRST_LONG_ONLY ? letter : "",
			       option->name, 18 - (int)strlen(option->name),
			       option->value ? option->value : "", option->help);
	}
}

static bool add_to_filter(struct filter *filter, enum option_id id, const char *item)
{
	bool is_host = !strcasecmp(item, "host") || !strcasecmp(item, "cpu");
	bool is_unknown = !strcasecmp(item, "unknown");

	if (id == OPT_PID)
		return add_int(&filter->pids, &filter->pid_count, item, 0);
	if (id == OPT_DEVICE)
		return add_int(&filter->devices, &filter->device_count,
			       is_host || is_unknown ? NULL : item,
			       is_host ? NO_DEVICE : UNKNOWN_DEVICE);
	filter->types = array_grow(filter->types, filter->type_count, sizeof(char *));
	filter->types[filter->type_count++] = xstrdup(item);
	return true;
}

static bool apply_filter(struct filter *filter, enum option_id id, const char *value)
{
	char *copy, *rest, *item;
	bool is_valid;

	if (id == OPT_FROM || id == OPT_TO)
		return parse_moment(value, id == OPT_FROM ? &filter->from : &filter->to);
	if (id == OPT_MIN_SIZE)
		return size__read(value, &filter->min_size);
	if (id == OPT_MAX_SIZE)
		return size__read(value, &filter->max_size) && filter->max_size;
	copy = xstrdup(value);
	item = strtok_r(copy, ",\n", &rest);
	for (is_valid = item; item && is_valid; item = strtok_r(NULL, ",\n", &rest))
		is_valid = add_to_filter(filter, id, item + strspn(item, " "));
	free(copy);
	return is_valid;
}

static bool apply_question(struct question *question, enum option_id id, const char *value)
{
	switch (id) {
	case OPT_AT:
		return parse_moment(value, &question->at);
	case OPT_WATCH:
		return question->has_watch = parse_number(value, &question->watch);
	case OPT_TASK:
		question->has_stream = parse_pair(value, ':', &question->stream, &question->task);
		return question->has_task =
			       question->has_stream || parse_number(value, &question->task);
	case OPT_MARK:
		question->mark = value;
		return true;
	default:
		return parse_count(value, INT_MAX,
				   id == OPT_MARK_INDEX ? &question->mark_index :
							  &question->idle_ticks);
	}
}

static bool apply(struct offline_options *options, enum option_id id, const char *value)
{
	static const char *const alignments[] = { "op", "kernel", "none", NULL };
	static const char *const formats[] = { "insight", "csv", "pprof", "perfetto", NULL };

	switch (id) {
	case OPT_HELP:
		return options->wants_help = true;
	case OPT_JSON:
		return options->is_json = true;
	case OPT_FAIL_ON_LEAK:
		return options->fails_on_leak = true;
	case OPT_WHOLE_STACKS:
		return options->whole_stacks = true;
	case OPT_HTML:
	case OPT_OUTPUT:
		options->output = value;
		return true;
	case OPT_TOP:
		return parse_count(value, INT_MAX, &options->top);
	case OPT_STEPS:
		return parse_pair(value, ',', &options->steps[SIDE_BASE],
				  &options->steps[SIDE_COMPARE]) &&
		       options->steps[SIDE_BASE] && options->steps[SIDE_COMPARE];
	case OPT_ALIGN:
		options->alignment = (enum alignment)index_of(alignments, value);
		return index_of(alignments, value) >= 0;
	case OPT_FORMAT:
		options->format = (enum export_format)(index_of(formats, value) + 1);
		return options->format != EXPORT_UNSET;
	case OPT_AT ... OPT_IDLE_TICKS:
		return apply_question(&options->question, id, value);
	default:
		return apply_filter(&options->inputs.filter, id, value);
	}
}

static const char *find_problem(const struct offline_options *options)
{
	const struct filter *filter = &options->inputs.filter;
	size_t count = options->inputs.count;

	if (options->command == OFFLINE_DIFF &&
	    (options->steps[0] ? !count || count > 2 : count < 2))
		return "give two traces, one with --steps M,N, or those of many hosts";
	if (!count)
		return "give a trace to read, or - for stdin";
	if (options->command == OFFLINE_EXPORT && (!options->format || !options->output))
		return "give --format insight, csv, pprof or perfetto, and -o OUT";
	if (options->is_json && options->output && !strcmp(options->output, "-"))
		return "--json and --html cannot both go to stdout; name a file for the page";
	if (filter->max_size && filter->min_size > filter->max_size)
		return "--min-size is above --max-size, which leaves nothing";
	if (filter->from.is_set && filter->to.is_set &&
	    filter->from.is_relative == filter->to.is_relative && filter->from.ns > filter->to.ns)
		return "--from is after --to, which leaves nothing";
	return NULL;
}

static int take_option(struct offline_options *options, int id, char **argv)
{
	const char letter[] = { '-', (char)optopt, '\0' };
	const char *word =
		optopt > 0 && optopt < FIRST_LONG_ONLY && strncmp(argv[optind - 1], "--", 2) != 0 ?
			letter :
			argv[optind - 1];

	for (const struct known_option *option = known; option < known + ARRAY_SIZE(known);
	     option++) {
		if ((int)option->id != id)
			continue;
		if (apply(options, option->id, optarg))
			return 0;
		log_line("--%s: cannot use '%s'; give %s", option->name, optarg, option->expected);
		return -EINVAL;
	}
	log_line(id == ':' ? "%s needs a value; see %s --help" : "unknown option %s; see %s --help",
		 word, argv[0]);
	return -EINVAL;
}

int offline_options__parse(struct offline_options *options, int argc, char **argv)
{
	struct option long_options[ARRAY_SIZE(known) + 1] = { 0 };
	const char *letters, *problem;
	int id, count = 0, err = 0;

	*options = (struct offline_options){ .command = offline_command_named(argv[0]),
					     .top = TOP_UNSET,
					     .question.idle_ticks = DEFAULT_IDLE_TICKS };
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (known[i].commands & options->command)
			long_options[count++] = (struct option){ known[i].name, !!known[i].value,
								 NULL, known[i].id };
	letters = options->command == OFFLINE_EXPORT ? ":hp:o:" : ":hp:";
	optind = 0;
	while (!err && (id = getopt_long(argc, argv, letters, long_options, NULL)) != -1)
		err = take_option(options, id, argv);
	if (err || options->wants_help)
		return err;
	options->inputs.paths = argv + optind;
	options->inputs.count = (size_t)(argc - optind);
	if (options->top == TOP_UNSET)
		options->top = options->is_json ? 0 : DEFAULT_TOP;
	problem = find_problem(options);
	if (problem)
		log_line("%s: %s", argv[0], problem);
	return problem ? -EINVAL : 0;
}

void offline_options__clear(struct offline_options *options)
{
	struct filter *filter = &options->inputs.filter;

	for (size_t i = 0; i < filter->type_count; i++)
		free(filter->types[i]);
	free(filter->types);
	free(filter->devices);
	free(filter->pids);
}
