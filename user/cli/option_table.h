/* The commands and their options. The parser and --help read this, and the completion and the man
 * page read --help.
 */
#pragma once

#include "cli/options.h"
#include "cli/values.h"

/* Sets of commands. */
enum {
	TRACE = 1 << COMMAND_TRACE,
	TOP = 1 << COMMAND_TOP,
	INSPECT = 1 << COMMAND_INSPECT,
	DOCTOR = 1 << COMMAND_DOCTOR,
	AGENT = 1 << COMMAND_AGENT,
	REPORT = 1 << COMMAND_REPORT,
	DIFF = 1 << COMMAND_DIFF,
	EXPORT = 1 << COMMAND_EXPORT,
	LIVE = TRACE | TOP | DOCTOR | AGENT,
	SAVED = REPORT | DIFF | EXPORT
};

struct command_row {
	const char *name;
	const char *usage[4], *about;
};

/* An option that means another thing to another command has a second row, of the same shape. */
struct option_row {
	const char *name; /* NULL for a heading, whose text is its help */
	char letter;
	unsigned int commands;
	enum value_type type;
	size_t field; /* in struct options */
	const char *help;
	const char *preset, *agent_preset;
};

extern const struct command_row command_rows[COMMAND_COUNT];
extern const struct option_row option_rows[];
extern const size_t option_row_count;

/* What stands for the option where it is not given, or NULL. */
const char *option_row__preset(const struct option_row *row, enum command command);
/* Such as "tracing and export". Returns @text. */
const char *name_commands(char text[WORDS_TEXT_SIZE], unsigned int commands);
