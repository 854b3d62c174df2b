/* Parses the command line and runs the command that it names. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/parser.h"
#include "cli/top.h"
#include "util/log.h"

static int run(const struct options *options)
{
	static int (*const commands[COMMAND_COUNT])(const struct options *) = {
		[COMMAND_TRACE] = command_trace,     [COMMAND_DOCTOR] = command_doctor,
		[COMMAND_AGENT] = command_agent,     [COMMAND_REPORT] = command_report,
		[COMMAND_DIFF] = command_diff,	     [COMMAND_EXPORT] = command_export,
		[COMMAND_INSPECT] = command_inspect, [COMMAND_TOP] = command_top,
	};

	if (options->wants_help)
		print_help(options->command);
	else if (options->wants_version)
		puts("memscope-bpf " MEMSCOPE_VERSION);
	else
		return commands[options->command](options);
	return EXIT_CLEAN;
}

int main(int argc, char **argv)
{
	struct options options;
	int status;

	log_reserve_stderr();
	status = options__parse(&options, argc, argv) ? EXIT_USAGE : run(&options);
	options__clear(&options);
	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write to stdout; check where it leads");
		status = EXIT_FAILED;
	}
	log_flush();
	return status;
}
