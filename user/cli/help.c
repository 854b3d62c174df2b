#include "cli/help.h"

#include <stdlib.h>
#include <string.h>

#include "cli/option_table.h"
#include "providers/list.h"
#include "util/mem.h"

#define WIDTH 88
#define HELP_COLUMN 28

/* Goes on from @column, in lines that start at @indent. */
static void print_wrapped(const char *text, int column, int indent)
{
	for (bool is_first = true; *text; text += strspn(text, " "), is_first = false) {
		int length = (int)strcspn(text, " ");

		if (is_first ? column && column + 2 > indent : column + 1 + length > WIDTH) {
			putchar('\n');
			column = 0;
		}
		column +=
			printf("%*s%.*s", column > indent ? 1 : indent - column, "", length, text);
		text += length;
	}
	putchar('\n');
}

static void print_option(const struct option_row *row, const char *preset)
{
	const char letter[] = { '-', row->letter, ',', '\0' };
	const char *const *words = value__words(row->type);
	char choices[WORDS_TEXT_SIZE];
	char *text = xasprintf("%s%s%s%s%s%s", row->help, words ? "; choices: " : "",
			       words ? join_words(choices, words, ", ") : "",
			       preset ? " (default " : "", preset ?: "", preset ? ")" : "");
	int column = printf("  %3s --%s %s", row->letter ? letter : "", row->name,
			    value__name(row->type));

	print_wrapped(text, column, HELP_COLUMN);
	free(text);
}

static void print_providers(void)
{
	puts("\nProviders, for --probes:");
	for_each_provider(provider) {
		char *text;

		if (!provider->summary)
			continue;
		text = xasprintf("%s%s", provider->summary,
				 provider->on_request ? " (on request)" : "");
		print_wrapped(text, printf("  %s", provider->name), HELP_COLUMN);
		free(text);
	}
}

void print_help(enum command command)
{
	const char *lead = "Usage:", *heading = NULL;

	for (enum command shown = 0; shown < COMMAND_COUNT; shown++) {
		for (size_t i = 0; command_rows[shown].usage[i]; i++) {
			if (shown != command && (command != COMMAND_TRACE || i))
				break;
			printf("%6s memscope-bpf %s\n", lead, command_rows[shown].usage[i]);
			lead = "";
		}
	}
	putchar('\n');
	print_wrapped(command_rows[command].about, 0, 0);
	for (const struct option_row *row = option_rows; row < option_rows + option_row_count;
	     row++) {
		if (!row->name)
			heading = row->help;
		if (!(row->commands & 1U << command))
			continue;
		if (heading)
			printf("\n%s:\n", heading);
		heading = NULL;
		print_option(row, option_row__preset(row, command));
	}
	if (command == COMMAND_TRACE)
		print_providers();
}
