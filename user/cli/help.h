/* What --help prints. tests/package/test_manuals.py holds the man page and the completion to it. */
#pragma once

#include "cli/options.h"

const char *help_text(enum command command);
