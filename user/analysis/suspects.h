/* Which stacks keep growing, and what that growth looks like. */
#pragma once

#include "formats/reader.h"

enum verdict {
	VERDICT_LEAK,
	VERDICT_FRAGMENTATION,
	VERDICT_CACHE,
	VERDICT_WARM_UP
};

#define EVIDENCE_SIZE 200

struct suspect {
	enum verdict verdict;
	char evidence[EVIDENCE_SIZE];	 /* one sentence, with no text from the trace */
	bool is_growing;		 /* still, at the end */
	const struct saved_pool *pool;	 /* its id is 0 for fragmentation */
	const struct saved_stack *stack; /* NULL if there is none, as for a fragmented pool */
	const char *owner;		 /* NULL unless all its blocks have the same */
	uint64_t bytes, blocks;		 /* live at the end; of a pool, reserved and not in use */
	uint64_t error_bytes;		 /* one standard error of `bytes`, from sampling */
	uint64_t unknown_bytes;		 /* left out of `bytes`: their frees may have been lost */
	double bytes_per_second;	 /* while it grew */
	uint64_t oldest_ns, mean_age_ns, newest_ns; /* ages of the live blocks */
};

struct suspects;

struct suspects *suspects__new(void);
void suspects__free(struct suspects *suspects);
struct listener *suspects__listener(struct suspects *suspects);
/* After reader__run(). Worst first; the array belongs to @suspects. */
const struct suspect *suspects__rank(struct suspects *suspects, size_t *count);

/* "leak", "fragmentation", "cache" or "warm-up". */
const char *verdict__name(enum verdict verdict);
