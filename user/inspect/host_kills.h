/* Writes an out-of-memory record for a process that the kernel's OOM killer has ended. No call
 * fails in such a process, so the record comes from the last total that was read.
 */
#pragma once

#include "model/model.h"

struct oom_kills;

/* Listens to @model's stream, which must outlive it. */
struct oom_kills *oom_kills__new(struct model *model);
/* @kills may be NULL. */
void oom_kills__free(struct oom_kills *kills);
