/* Decides which processes get probes on their native memory unasked: those whose heap or mappings
 * keep reaching new heights, for as long as they do. It learns that from the stream's readings.
 */
#pragma once

#include "providers/list.h"
#include "trace/stream.h"

struct native_growth;

struct native_growth *native_growth__new(struct stream *stream);
void native_growth__free(struct native_growth *growth);
/* The providers that would give stacks for what grows in @pid. @growth may be NULL. */
provider_mask native_growth__providers(const struct native_growth *growth, pid_t pid);
