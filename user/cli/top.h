#pragma once

#include "cli/options.h"

/* Returns the exit status. */
int command_top(const struct options *options);
