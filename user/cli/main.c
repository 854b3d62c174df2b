/* Parses the command line and runs the command that it names. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "util/log.h"

static int run(const struct options *options)
{
	if (options->wants_help || options->wants_version) {
		fputs(options->wants_help ? help_text(options->command) :
					    "memscope-bpf " MEMSCOPE_VERSION "\n",
		      stdout);
		return EXIT_CLEAN;
	}
	if (options->command == COMMAND_TRACE)
		return command_trace(options);
	return options->command == COMMAND_DOCTOR ? command_doctor(options) :
						    command_agent(options);
}

static int run_offline(const struct offline_options *options)
{
	if (options->wants_help) {
		offline_options__print_help(options->command);
		return EXIT_CLEAN;
	}
	if (options->command == OFFLINE_REPORT)
		return command_report(options);
	return options->command == OFFLINE_DIFF ? command_diff(options) : command_export(options);
}

int main(int argc, char **argv)
{
	int status;

	log_reserve_stderr();
	if (argc > 1 && offline_command_named(argv[1])) {
		struct offline_options options;

		status = offline_options__parse(&options, argc - 1, argv + 1) ?
				 EXIT_USAGE :
				 run_offline(&options);
		offline_options__clear(&options);
	} else {
		struct options options;

		status = options__parse(&options, argc, argv) ? EXIT_USAGE : run(&options);
		options__clear(&options);
	}
	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write to stdout; check where it leads");
		status = EXIT_FAILED;
	}
	log_flush();
	return status;
}
