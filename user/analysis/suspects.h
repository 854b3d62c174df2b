/* Which stacks keep growing, and what that growth looks like. */
#pragma once

#include "analysis/growth.h"

enum verdict {
	VERDICT_LEAK,
	VERDICT_FRAGMENTATION,
	VERDICT_CACHE,
	VERDICT_WARM_UP
};

#define EVIDENCE_SIZE 200

struct suspect {
	enum verdict verdict;
	char evidence[EVIDENCE_SIZE]; /* one sentence, with no text from the trace */
	bool is_growing;	      /* still, at the end */
	const struct pool *pool;
	const struct stack *stack; /* NULL if there is none, as for a fragmented pool */
	const char *owner;	   /* NULL unless all its blocks have the same */
	uint64_t bytes, blocks;	   /* live at the end; of a pool, reserved and not in use */
	uint64_t error_bytes;	   /* half the 95% interval of `bytes`, from sampling */
	uint64_t unknown_bytes;	   /* left out of `bytes`: their frees may have been lost */
	double bytes_per_second;   /* while it grew */
	uint64_t oldest_ns, mean_age_ns, newest_ns; /* ages of the live blocks */
};

struct suspects;

struct suspects *suspects__new(struct stream *stream);
void suspects__free(struct suspects *suspects);
const struct growth *suspects__growth(const struct suspects *suspects);
/* As if the stream ended now. Worst first; the array lasts until the next call. */
const struct suspect *suspects__rank(struct suspects *suspects, size_t *count);

/* "leak", "fragmentation", "cache" or "warm-up". */
const char *verdict__name(enum verdict verdict);
