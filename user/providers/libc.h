/* What other providers need of libc's. */
#pragma once

#include "trace/types.h"

extern const struct type libc_type;
