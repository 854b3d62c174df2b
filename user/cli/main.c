#include <stdio.h>

#include "cli/commands.h"
#include "util/log.h"

static int run(const struct options *options)
{
	switch (options->command) {
	case COMMAND_TRACE:
		return command_trace(options);
	case COMMAND_DOCTOR:
		return command_doctor(options);
	case COMMAND_HELP:
		options__print_help();
		break;
	case COMMAND_VERSION:
		puts("memscope-bpf " MEMSCOPE_VERSION);
		break;
	}
	return EXIT_CLEAN;
}

int main(int argc, char **argv)
{
	struct options options;
	int status = options__parse(&options, argc, argv) ? EXIT_USAGE : run(&options);

	options__clear(&options);
	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write to stdout; check where it leads");
		return EXIT_FAILED;
	}
	return status;
}
