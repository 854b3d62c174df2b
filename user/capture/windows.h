/* Applies the budget to an address space: reads what it has run and what its probes have cost, and
 * tells the stream how much they have seen.
 */
#pragma once

#include "capture/tracee.h"

/* Whether calls at @provider's sites are to be charged. Times a trap, the first time that one is.
 */
bool windows__charges(struct tracee *tracee, size_t provider);
/* Returns true if the probes must be fitted anew. Sets *due_ns to when that may next be so, if it
 * is sooner.
 */
bool windows__update(struct tracee *tracee, uint64_t *due_ns);
/* Before and after a fitting, which takes time and changes what is seen. */
void windows__before_fitting(struct tracee *tracee);
void windows__after_fitting(struct tracee *tracee);
/* Queues READING_COVERAGE, if there is a budget. */
void windows__tell_coverage(struct tracee *tracee);
