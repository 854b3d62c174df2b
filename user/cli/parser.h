/* Reads a command line by the option table. */
#pragma once

#include "cli/options.h"

/* Logs one line on failure. @options must be cleared either way. */
int options__parse(struct options *options, int argc, char **argv);
void options__clear(struct options *options);
