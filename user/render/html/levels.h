/* The figures that the page draws beside the blocks: each process's totals, what its pools have
 * reserved, and what its holders hold.
 */
#pragma once

#include "analysis/holders.h"
#include "analysis/suspects.h"
#include "analysis/totals.h"
#include "util/json.h"

struct levels {
	struct listener listener;
	struct stream *stream;
	struct totals *totals;
	struct holders holders;
	struct keyed reserves;
};

void levels__listen(struct levels *levels, struct stream *stream);
void levels__clear(struct levels *levels);

/* The members `totals`, `reserves` and `holders`. */
void levels__write(const struct levels *levels, struct json *json);
/* The member `course`: what the suspect's holder held in its first process, if it has one. */
void levels__write_holder(const struct levels *levels, const struct suspect *suspect,
			  struct json *json);
