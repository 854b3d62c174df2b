/* The open ranges of one address space. All zeroes is an empty set. */
#pragma once

#include "trace/stream.h"
#include "util/table.h"

struct scopes {
	struct table threads; /* those with an open range */
};

/* Both return the step's number if the range is a step's, else 0. Ranges with the id 0 are paired
 * by nesting.
 */
uint32_t scopes__start(struct scopes *scopes, pid_t tid, uint64_t id, const char *text,
		       uint32_t last_step);
uint32_t scopes__end(struct scopes *scopes, pid_t tid, uint64_t id);

/* Returns a reference to the thread's label, or NULL. */
struct label *scopes__hold_label(struct scopes *scopes, pid_t tid);
void label__release(struct label *label);

/* Forgets the open ranges. */
void scopes__clear(struct scopes *scopes);
