/* Tells BPF about a tracee's Python interpreter, and keeps the probes that reading it takes. */
#pragma once

#include "capture/tracee.h"

/* Follows a change of the layout, the providers or the anchor. Call before probes__activate(). */
void python__fit(struct tracee *tracee);
/* Whether fitting is worth another try. */
bool python__is_waiting(const struct tracee *tracee);
bool python__is_traced(const struct tracee *tracee);
/* Writes the spans that up to @limit records end. Returns true if more are waiting. */
bool python__read_spans(struct context *context, size_t limit);
/* Removes the probes. Records that are under way can still be read, until the tracee ends. */
void python__stop(struct tracee *tracee);
