/* The probes on a process's native memory that need more than a place in a file. */
#pragma once

#include "capture/tracee.h"

/* Adds providers to @tracee while its native memory grows, and takes them away after. */
void native__follow_growth(struct tracee *tracee);
/* After each fitting: raw system calls are traced while the functions for mappings are. */
void native__fit(struct tracee *tracee);
/* Takes the tracepoints off the machine's system calls once no process needs them. */
void native__tidy(struct context *context);
