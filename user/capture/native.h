/* The probes on a process's native memory that need more than a place in a file. */
#pragma once

#include "capture/space.h"

/* Adds providers to @space while its native memory grows, and takes them away after. */
void native__follow_growth(struct space *space);
/* After each fitting: raw system calls are traced while the functions for mappings are. */
void native__fit(struct space *space);
/* Takes the tracepoints off the machine's system calls once no process needs them. */
void native__tidy(struct context *context);
