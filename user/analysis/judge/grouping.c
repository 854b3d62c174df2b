#include "analysis/judge/grouping.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/judge/evidence.h"
#include "util/hash.h"
#include "util/mem.h"

struct group {
	const struct clue **members; /* the one that speaks for it comes first */
	size_t count;
};

static int compare_suspects(const struct suspect *a, const struct suspect *b)
{
	if (a->matters || b->matters)
		return ORDER(b->matters, a->matters)	     ?:
			       ORDER(a->verdict, b->verdict) ?:
			       a->verdict == VERDICT_UNDECIDED ?
			       ORDER(b->is_growing, a->is_growing) :
			       0;
	return ORDER(b->is_growing, a->is_growing);
}

int compare_clues(const void *left, const void *right)
{
	const struct clue *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(a->is_echo, b->is_echo)						   ?:
		       compare_suspects(&a->suspect, &b->suspect)			   ?:
		       ORDER(b->trend.grown - b->untouched, a->trend.grown - a->untouched) ?:
		       ORDER(b->suspect.bytes, a->suspect.bytes)			   ?:
		       ORDER(a->pid, b->pid);
}

static int compare_ranks(const void *left, const void *right)
{
	const struct suspect *a = left, *b = right;

	return compare_suspects(a, b)		   ?:
		       a->matters || a->is_growing ? ORDER(b->grown_bytes - b->untouched_bytes,
							   a->grown_bytes - a->untouched_bytes) :
						     ORDER(b->bytes, a->bytes);
}

/* What has no stack and no holder is grouped by its owner, or else by what it is. */
static uint64_t line_key(const struct clue *clue)
{
	const struct suspect *suspect = &clue->suspect;

	if (stack__site(suspect->stack) || suspect->held_by)
		return stack__site(suspect->stack);
	if (clue->source == FROM_BLOCKS && !suspect->owner)
		return (uintptr_t)suspect->pool;
	return hash_text(hash_text(hash_text(HASH_BASIS, suspect->owner), suspect->type),
			 suspect->what);
}

/* A driver's blocks have the same line as a pool's, and are never the same thing. */
static uint64_t class_of(const struct clue *clue, enum verdict verdict)
{
	return 2 * (uint64_t)verdict + (clue->is_segments && clue->source == FROM_BLOCKS);
}

static struct group **slot(struct keyed *index, uint64_t class, uint64_t holder, uint64_t line)
{
	return keyed__at(index, class, holder, line, sizeof(void *));
}

/* Two holders are two causes, even where one line allocates for both. */
static struct group *find_group(struct keyed *index, const struct clue *clue, enum verdict verdict)
{
	uint64_t class = class_of(clue, verdict), holder = path__container(clue->suspect.held_by);
	struct group *by_holder = holder ? *slot(index, class, holder, 0) : NULL;
	struct group *by_line = line_key(clue) ? *slot(index, class, 0, line_key(clue)) : NULL;

	return by_holder							    ?:
		       by_line && !(holder && by_line->members[0]->suspect.held_by) ? by_line :
										      NULL;
}

static void place(struct keyed *groups, struct keyed *index, const struct clue *clue)
{
	enum verdict verdict = clue->suspect.verdict;
	uint64_t holder = path__container(clue->suspect.held_by), line = line_key(clue), class;
	struct group *group = NULL;

	/* A rare variant of a leak has too few blocks for a verdict of its own. */
	if (verdict == VERDICT_UNDECIDED && (holder || clue->suspect.stack))
		group = find_group(index, clue, VERDICT_LEAK);
	group = group					 ?:
			find_group(index, clue, verdict) ?:
			keyed__at(groups, groups->count, 0, 0, sizeof(*group));
	group->members = array_grow(group->members, group->count, sizeof(void *));
	group->members[group->count++] = clue;
	class = class_of(clue, group->members[0]->suspect.verdict);
	if (holder && !*slot(index, class, holder, 0))
		*slot(index, class, holder, 0) = group;
	if (line && !*slot(index, class, 0, line))
		*slot(index, class, 0, line) = group;
}

static void add_ages(struct suspect *sum, const struct suspect *part)
{
	if (!part->oldest_ns)
		return;
	sum->newest_ns = sum->oldest_ns ? MIN(sum->newest_ns, part->newest_ns) : part->newest_ns;
	sum->oldest_ns = MAX(sum->oldest_ns, part->oldest_ns);
}

static struct suspect sum_up(const struct clue *const *members, size_t count)
{
	const struct clue *first = members[0];
	struct suspect sum = first->suspect;
	double age_sum = 0, aged_blocks = 0, variance = 0, rate_there = 0;
	struct trend trend = first->trend;

	sum.bytes = sum.blocks = sum.unknown_bytes = sum.oldest_ns = 0;
	trend.grown = 0;
	for_each_in(const struct clue, clue, members, count) {
		const struct suspect *part = &clue->suspect;

		sum.stack = sum.stack ?: part->stack;
		sum.pool = sum.pool ?: part->pool;
		sum.held_by = sum.held_by ?: part->held_by;
		add_ages(&sum, part);
		age_sum += clue->age_sum;
		aged_blocks += clue->age_sum ? (double)part->blocks : 0;
		if (clue->is_echo && clue != first)
			continue;
		sum.owner = sum.owner == part->owner ? sum.owner : NULL;
		sum.is_growing |= part->is_growing;
		sum.bytes += part->bytes;
		sum.blocks += part->blocks;
		sum.unknown_bytes += part->unknown_bytes;
		sum.untouched_bytes += MIN(clue->untouched, part->bytes);
		variance += clue->variance;
		trend.grown += MIN(clue->trend.grown, part->bytes + part->unknown_bytes);
		trend.duration_ns = MAX(trend.duration_ns, clue->trend.duration_ns);
		if (clue->run == first->run && part->device == sum.device)
			rate_there += trend__rate(&clue->trend);
	}
	sum.caller = sum.stack ? stack__caller(sum.stack) : NULL;
	sum.grown_bytes = trend.grown;
	sum.bytes_per_second = trend.shape > SHAPE_RECENT || trend.duration_ns >= NS_PER_SECOND ?
				       trend__rate(&trend) :
				       0;
	sum.error_bytes = margin_of_error(variance);
	sum.mean_age_ns = aged_blocks ? to_whole(age_sum / aged_blocks) : 0;
	if (sum.matters && trend.shape == SHAPE_STEADY && rate_there > 0 &&
	    sum.verdict != VERDICT_COPY_ON_WRITE)
		sum.full_in_ns = to_whole((double)first->room / rate_there * NS_PER_SECOND);
	write_evidence(&sum, &trend);
	return sum;
}

/* Returns how many are distinct. */
static size_t list_pids(pid_t *pids, const struct group *group)
{
	struct table seen = { 0 };
	size_t count = 0;

	for_each_in(const struct clue, clue, group->members, group->count)
		if (!table__put(&seen, (uint64_t)clue->pid, pids))
			pids[count++] = clue->pid;
	table__clear(&seen, NULL);
	return count;
}

static void add_suspect(struct lineup *lineup, const struct group *group, size_t offset)
{
	struct suspect *suspect = &lineup->suspects[lineup->count++],
		       *parts = lineup->parts + offset;
	pid_t *pids = lineup->pids + 2 * offset;

	*suspect = sum_up(group->members, group->count);
	suspect->pids = pids;
	suspect->pid_count = list_pids(pids, group);
	suspect->parts = parts;
	suspect->part_count = group->count > 1 ? group->count : 0;
	for (size_t i = 0; i < suspect->part_count; i++) {
		parts[i] = sum_up(&group->members[i], 1);
		parts[i].is_counted_twice = group->members[i]->is_echo;
		pids[group->count + i] = group->members[i]->pid;
		parts[i].pids = &pids[group->count + i];
		parts[i].pid_count = 1;
	}
}

void lineup__fill(struct lineup *lineup, const struct clues *clues)
{
	const struct clue **sorted = xcalloc(clues->count + 1, sizeof(void *));
	struct keyed groups = { 0 }, index = { 0 };
	size_t offset = 0;

	lineup__clear(lineup);
	for (size_t i = 0; i < clues->count; i++)
		sorted[i] = clues->items[i];
	qsort(sorted, clues->count, sizeof(void *), compare_clues);
	for_each_in(const struct clue, clue, sorted, clues->count)
		place(&groups, &index, clue);
	lineup->suspects = xcalloc(groups.count + 1, sizeof(*lineup->suspects));
	lineup->parts = xcalloc(clues->count + 1, sizeof(*lineup->parts));
	lineup->pids = xcalloc(2 * clues->count + 1, sizeof(*lineup->pids));
	for_each_item(struct group, group, &groups) {
		if (!group->members[0]->is_echo)
			add_suspect(lineup, group, offset);
		offset += group->count;
		free(group->members);
	}
	qsort(lineup->suspects, lineup->count, sizeof(*lineup->suspects), compare_ranks);
	keyed__clear(&groups);
	keyed__clear(&index);
	free(sorted);
}

void lineup__clear(struct lineup *lineup)
{
	free(lineup->suspects);
	free(lineup->parts);
	free(lineup->pids);
	*lineup = (struct lineup){ 0 };
}
