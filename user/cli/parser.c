#include "cli/parser.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/option_table.h"
#include "trace/writer.h"
#include "msmemscope/dump.h"
#include "util/log.h"
#include "util/mem.h"

#define DEFAULT_TOP 5
#define TOP_UNSET UINT64_MAX
/* What getopt returns for a word that is no option, and for the row at index 0. */
#define PLAIN_WORD 1
#define FIRST_ROW 256

struct parser {
	struct options *options;
	unsigned int command; /* as a set */
	char **argv, **paths;
	bool *is_given;		       /* by row */
	const struct option_row *list; /* if the last word was for a list */
};

/* Tracing has no word of its own. */
static enum command command_named(const char *word)
{
	for (enum command command = COMMAND_TRACE + 1; command < COMMAND_COUNT; command++)
		if (!strcasecmp(word, command_rows[command].name))
			return command;
	return COMMAND_TRACE;
}

static int apply(struct options *options, const struct option_row *row, const char *value)
{
	return value__read(row->type, row->name, value, (char *)options + row->field);
}

/* The rows of one option share a code, so that getopt finds no abbreviation of it ambiguous. */
static int code_of(const struct option_row *row)
{
	int first = 0;

	while (!option_rows[first].name || strcmp(option_rows[first].name, row->name) != 0)
		first++;
	return row->letter ?: FIRST_ROW + first;
}

static int refuse_spelling(const struct parser *parser, int code)
{
	const char letter[] = { '-', (char)optopt, '\0' }, *word = parser->argv[optind - 1];

	if (code == ':')
		log_line("%s needs a value; see --help", strncmp(word, "--", 2) ? letter : word);
	else if (optopt >= FIRST_ROW || optopt == 'h' || optopt == 'V')
		log_line("%.*s takes no value; see --help", (int)strcspn(word, "="), word);
	else
		log_line("unknown option %s; see --help", optopt ? letter : word);
	return -EINVAL;
}

static int take_option(struct parser *parser, int code)
{
	/* getopt has not looked further than the option, if its value is missing. */
	int wanted = code == ':' ? optopt : code;
	const struct option_row *other = NULL;
	char takers[WORDS_TEXT_SIZE];
	unsigned int commands = 0;

	for (size_t i = 0; i < option_row_count; i++) {
		const struct option_row *row = &option_rows[i];

		if (!row->name || code_of(row) != wanted)
			continue;
		if (!(row->commands & parser->command)) {
			other = row;
			commands |= row->commands;
			continue;
		}
		if (code == ':')
			return refuse_spelling(parser, code);
		/* In `-o -- COMMAND`, getopt takes the dashes for the file's name. */
		if (optarg && optarg == parser->argv[optind - 1] && !strcmp(optarg, "--")) {
			log_line("%s needs a value before --; see --help",
				 parser->argv[optind - 2]);
			return -EINVAL;
		}
		parser->is_given[i] = true;
		parser->list = row->type >= FIRST_LIST ? row : NULL;
		return apply(parser->options, row, optarg);
	}
	if (!other)
		return refuse_spelling(parser, code);
	log_line("--%s is an option of %s, not of %s; %s", other->name,
		 name_commands(takers, commands), command_rows[parser->options->command].name,
		 parser->command == AGENT ?
			 "it picks processes by --cgroup and --match, and saves with --record" :
			 "see --help");
	return -EINVAL;
}

/* A stray word is never started: it may be a mistyped subcommand, and we are root. */
static int take_word(struct parser *parser, char *word)
{
	bool is_number = *word && !word[strspn(word, "0123456789,")];
	const char *remedy = "see --help", *comma = strrchr(parser->argv[optind - 2], ',');

	/* As in `-p 1 2` and `--stacks native, python`; but a trace may be named 2. */
	if (parser->list && (is_number || (comma && !comma[1])) &&
	    (parser->command & LIVE & ~TOP || (strcmp(word, "-") != 0 && access(word, F_OK))))
		return apply(parser->options, parser->list, word);
	parser->list = NULL;
	if (parser->command & (SAVED | TOP))
		parser->paths[parser->options->inputs.count++] = word;
	if (parser->command & (SAVED | TOP) || parser->options->wants_help)
		return 0;
	if (command_named(word) != COMMAND_TRACE)
		remedy = "a subcommand comes first, before its options";
	else if (parser->command != AGENT && is_number)
		remedy = "give process ids after -p";
	else if (parser->command == TRACE)
		remedy = "put a command to start after --, or see --help";
	log_line("unexpected argument '%s'; %s", word, remedy);
	return -EINVAL;
}

/* getopt gets the options of every command, so that a refusal can say whose one is. */
static int read_arguments(struct parser *parser, int argc)
{
	struct option *names = xcalloc(option_row_count + 1, sizeof(*names)), *next = names;
	char *letters = xcalloc(option_row_count + 2, 2), *end = stpcpy(letters, "-:");
	int code, err = 0;

	for (const struct option_row *row = option_rows; row < option_rows + option_row_count;
	     row++) {
		if (row->name)
			*next++ = (struct option){ row->name, row->type != A_SWITCH, NULL,
						   code_of(row) };
		if (row->letter)
			end += sprintf(end, "%c%s", row->letter, row->type != A_SWITCH ? ":" : "");
	}
	optind = 0;
	while (!err && (code = getopt_long(argc, parser->argv, letters, names, NULL)) != -1)
		err = code == PLAIN_WORD ? take_word(parser, optarg) : take_option(parser, code);
	while (parser->command & SAVED && optind < argc)
		parser->paths[parser->options->inputs.count++] = parser->argv[optind++];
	parser->options->argv = optind < argc ? parser->argv + optind : NULL;
	free(names);
	free(letters);
	return err;
}

static bool was_given(const bool *is_given, size_t field)
{
	for (size_t i = 0; i < option_row_count; i++)
		if (is_given[i] && option_rows[i].field == field)
			return true;
	return false;
}

/* Also those of other commands' options: doctor loads the programs as tracing would. */
static void fill_in(struct options *options, const bool *is_given)
{
	struct program_options *programs = &options->capture.programs;
	size_t ring_size = (size_t)getpagesize();

	for (size_t i = 0; i < option_row_count; i++)
		if (!is_given[i] && option_rows[i].preset)
			apply(options, &option_rows[i],
			      option_row__preset(&option_rows[i], options->command));
	if (options->command != COMMAND_AGENT &&
	    !was_given(is_given, offsetof(struct options, capture.max_overhead))) {
		options->capture.spares_exact_providers = true;
		if (options->argv || !(1U << options->command & (TRACE | TOP)))
			options->capture.max_overhead = 0;
	}
	/* The kernel takes only a power of two of whole pages. */
	while (ring_size < programs->ring_size)
		ring_size *= 2;
	programs->ring_size = ring_size;
	if (programs->sample_bytes == 1)
		programs->sample_bytes = 0;
	programs->python_trace = options->emit & EMIT_PYTHON_TRACE;
	/* The agent samples a child on its own merits: it may run anything, and in any cgroup. */
	programs->follow_children = !options->no_children && options->command != COMMAND_AGENT;
	options->capture.debug_dirs = options->debug_dirs;
	options->inputs.filter.pids = options->processes.pids;
	options->inputs.filter.pid_count = options->processes.count;
	if (options->top == TOP_UNSET)
		options->top = options->is_json ? 0 : DEFAULT_TOP;
}

static const char *find_live_problem(const struct options *options)
{
	const struct agent_options *agent = &options->agent;
	bool attaches = options->processes.count || options->cgroup;

	if (options->command == COMMAND_DOCTOR)
		return options->argv ? "doctor starts no command; give -p PID" : NULL;
	if (options->command == COMMAND_INSPECT)
		return options->argv || !attaches ?
			       "inspect reads running processes; give -p PID or --cgroup PATH" :
			       NULL;
	if (options->command == COMMAND_TOP &&
	    (options->argv || attaches == !!options->inputs.count))
		return "top shows running processes or saved traces; give -p PID, --cgroup PATH or FILE";
	if (options->command == COMMAND_TOP && options->output)
		return !attaches || !strcmp(options->output, "-") ?
			       "top saves only running processes, and only to a file" :
			       NULL;
	if (options->command == COMMAND_TOP)
		return NULL;
	if (options->output && agent->record)
		return "give either -o FILE for the whole trace or --record DIR for its newest part";
	if (options->command == COMMAND_TRACE && !attaches && !options->argv)
		return "nothing to trace; give -p PID, --cgroup PATH or -- COMMAND (see --help)";
	if (options->command == COMMAND_TRACE)
		return attaches && options->argv ?
			       "give either running processes or -- COMMAND, not both" :
			       NULL;
	if (options->argv)
		return "the agent finds its own processes; narrow them with --cgroup or --match";
	if (!agent->http.certificate != !agent->http.key)
		return "TLS needs both --tls-cert and --tls-key";
	if (options->capture.programs.ring_size > agent->max_memory / 4)
		return "--ring-size counts as memory; give a --max-memory four times as large";
	return NULL;
}

static const char *find_saved_problem(const struct options *options)
{
	const struct filter *filter = &options->inputs.filter;
	size_t count = options->inputs.count;

	if (options->command == COMMAND_DIFF &&
	    (options->steps[0] ? !count || count > 2 : count < 2))
		return "give two traces, one with --steps M,N, or those of many hosts";
	if (!count)
		return "give a trace to read, or - for stdin";
	if (options->command == COMMAND_EXPORT &&
	    (options->format == EXPORT_UNSET || !options->output))
		return "give --format FORMAT and -o OUT; see export --help";
	if (options->is_json && options->output && !strcmp(options->output, "-"))
		return "--json and --html cannot both go to stdout; name a file for the page";
	if (filter->max_size && filter->min_size > filter->max_size)
		return "--min-size is above --max-size, which leaves nothing";
	if (filter->from.is_set && filter->to.is_set &&
	    filter->from.is_relative == filter->to.is_relative && filter->from.ns > filter->to.ns)
		return "--from is after --to, which leaves nothing";
	return NULL;
}

int options__parse(struct options *options, int argc, char **argv)
{
	enum command command = argc > 1 ? command_named(argv[1]) : COMMAND_TRACE;
	int skipped = command != COMMAND_TRACE, err;
	struct parser parser = { options, 1U << command, argv + skipped,
				 xcalloc((size_t)argc, sizeof(char *)),
				 .is_given = xcalloc(option_row_count, sizeof(bool)) };
	const char *problem;

	*options = (struct options){ .command = command,
				     .debug_dirs = xcalloc((size_t)argc + 1, sizeof(char *)),
				     .inputs = { parser.paths, .vocabulary = registry__vocabulary(),
						 .read_other = dump__read },
				     .top = TOP_UNSET,
				     .format = EXPORT_UNSET };
	err = read_arguments(&parser, argc - skipped);
	if (!err)
		fill_in(options, parser.is_given);
	free(parser.is_given);
	if (err || options->wants_help || options->wants_version)
		return err;
	problem = parser.command & SAVED ? find_saved_problem(options) : find_live_problem(options);
	if (problem)
		log_line("%s", problem);
	return problem ? -EINVAL : 0;
}

void options__clear(struct options *options)
{
	struct filter *filter = &options->inputs.filter;

	for (size_t i = 0; i < filter->type_count; i++)
		free(filter->types[i]);
	free(filter->types);
	free(filter->devices);
	free((void *)options->inputs.paths);
	free(options->processes.pids);
	free(options->debug_dirs);
	owner_rules__clear(&options->owners);
	if (options->agent.match)
		regfree(options->agent.match);
	free(options->agent.match);
}
