#pragma once

#include "cli/options.h"

/* The completion and cli.mk read what this prints, so they depend on its layout. */
void print_help(enum command command);
