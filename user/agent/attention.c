#include "agent/attention.h"

#include <sys/param.h>

#include "util/clock.h"
#include "util/mem.h"

#define NEW_NS (60 * NS_PER_SECOND)
#define GROWING_NS (60 * NS_PER_SECOND)
#define JUDGING_INTERVAL_NS (20 * NS_PER_SECOND)
/* A leak that takes off from far below an old peak must not wait until it gets there. */
#define MARK_LIFE_NS (300 * NS_PER_SECOND)
#define NOTABLE_BYTES (INT64_C(1) << 20)

static bool passes(struct high_mark *mark, int64_t value, bool is_expired)
{
	bool has_passed = mark->is_set && value >= mark->level + NOTABLE_BYTES;

	mark->recent = MAX(mark->recent, value);
	if (has_passed || !mark->is_set)
		mark->level = value;
	if (is_expired) {
		mark->level = MIN(mark->level, mark->recent);
		mark->recent = value;
	}
	mark->is_set = true;
	return has_passed;
}

/* Live bytes are not among these: they rise from zero after any attach. */
static bool any_total_passes(struct node_process *process, bool is_expired)
{
	static const enum figure totals[] = { FIGURE_ALLOCATED, FIGURE_RESERVED, FIGURE_DRIVER,
					      FIGURE_DEVICE, FIGURE_RESIDENT };
	bool has_passed = false;

	for (struct node_pool *pool = process->pools; pool < process->pools + process->pool_count;
	     pool++)
		for (const enum figure *at = totals; at < totals + ARRAY_SIZE(totals); at++)
			if (node_pool__has(pool, *at))
				has_passed |=
					passes(&pool->marks[*at], pool->figures[*at], is_expired);
	return has_passed;
}

enum attention attention__for(const struct conclusion *conclusion)
{
	enum attention attention = ATTENTION_QUIET;

	for (size_t i = 0; i < conclusion->count; i++) {
		const struct suspect *suspect = &conclusion->suspects[i];

		if (!suspect->is_growing)
			continue;
		if (suspect->verdict != VERDICT_LEAK || !suspect->held_by)
			return ATTENTION_GROWING;
		attention = ATTENTION_EXPLAINED;
	}
	return attention;
}

enum attention attention__update(const struct node *node, struct node_process *process,
				 uint64_t now_ns)
{
	if (!process->first_seen_ns)
		process->first_seen_ns = process->judged_ns = process->marked_ns = now_ns;
	if (any_total_passes(process, interval_is_due(&process->marked_ns, MARK_LIFE_NS, now_ns)))
		process->growing_until_ns = now_ns + GROWING_NS;
	if (interval_is_due(&process->judged_ns, JUDGING_INTERVAL_NS, now_ns)) {
		enum attention judged =
			attention__for(suspects__conclude(node->suspects, process->process));

		process->is_explained = judged == ATTENTION_EXPLAINED;
		if (judged != ATTENTION_QUIET)
			process->growing_until_ns = now_ns + GROWING_NS;
	}
	process->is_growing = now_ns < process->growing_until_ns;
	if (process->is_growing)
		return process->is_explained ? ATTENTION_EXPLAINED : ATTENTION_GROWING;
	return now_ns - process->first_seen_ns < NEW_NS ? ATTENTION_NEW : ATTENTION_QUIET;
}
