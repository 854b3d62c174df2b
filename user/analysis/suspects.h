/* The judge: what keeps growing, by the totals, the inspections and the probes together. */
#pragma once

#include "analysis/growth.h"
#include "analysis/holders.h"
#include "analysis/totals.h"
#include "analysis/verdicts.h"

struct suspects;

struct suspects *suspects__new(struct stream *stream);
/* For a judge that runs for days, before the stream begins: see `struct growth`. */
void suspects__bound(struct suspects *suspects, uint64_t window_ns, size_t max_series);
void suspects__free(struct suspects *suspects);
const struct growth *suspects__growth(const struct suspects *suspects);
const struct holders *suspects__holders(const struct suspects *suspects);
const struct totals *suspects__totals(const struct suspects *suspects);
/* As if the stream ended now, for @process alone or, if that is NULL, for all. The answer lasts
 * until the next call.
 */
const struct conclusion *suspects__conclude(struct suspects *suspects,
					    const struct process *process);

/* As docs/report.md spells them. */
const char *verdict__name(enum verdict verdict);
/* "no-leak", "inconclusive" or "leak". */
const char *result__name(enum result result);
