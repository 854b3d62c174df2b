/* What a reader wants first from a stack that has Python frames. */
#pragma once

#include <stdbool.h>

/* Whether a Python frame's @file is the user's own: not in an installed package or the standard
 * library. NULL is not.
 */
bool python_file__is_own(const char *file);
