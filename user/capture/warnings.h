/* What the tracer cannot see of a process is said on stderr, and kept in the trace. */
#pragma once

#include "capture/context.h"

void context__warn(struct context *context, pid_t pid, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
