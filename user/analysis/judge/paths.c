/* Clues from the inspections: what each path holds. A path's bytes include blocks of every age, so
 * they overrule what the probes seem to show of the blocks that it holds.
 */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/judge/trial.h"

/* Fewer cannot show that a level holds. */
#define MIN_INSPECTIONS 3
/* Fewer may miss the steadiness of a leak under an uneven load. */
#define ENOUGH_INSPECTIONS 10
/* A stack that holds more has blocks that last, whose addresses tell their holder. */
#define MAX_REPLACED_BLOCKS 16
/* Where more of a holder left during an inspection, members also came and went unseen. */
#define MAX_LEFT_SHARE 0.25
/* Where no limit is known, a container that would hold more when full is as good as unbounded. */
#define MAX_BOUNDED_BYTES (16ULL << 30)

static struct history history_of(const struct process_holders *of, const uint64_t *figures)
{
	struct history history = { .margin = READINGS_MARGIN };

	for (size_t i = 0; i < of->count; i++)
		if (!of->is_partial[i] || !history.count ||
		    figures[i] >= history.points[history.count - 1].bytes / 2)
			history__add(&history, of->read_ns[i], figures[i]);
	return history;
}

/* The last inspection that was read by @time_ns, or else the first. */
static size_t inspection_at(const struct process_holders *of, uint64_t time_ns)
{
	size_t i = of->count - 1;

	while (i && of->read_ns[i] > time_ns)
		i--;
	return i;
}

/* How far inspection @i may be off: by the members that were replaced while it read. */
static double error_of(const struct holder *holder, size_t i)
{
	double share = (double)holder->left_blocks[i] / (double)(holder->blocks[i] ?: 1);

	return share > MAX_LEFT_SHARE ? INFINITY : share * (double)holder->bytes[i];
}

/* The longer an inspection takes, the more it misses. So a full cache seems to grow when the
 * inspections get quicker.
 */
static bool may_be_misread(const struct process_holders *of, const struct holder *holder,
			   const struct trend *trend)
{
	double lowest = INFINITY;

	for (size_t i = inspection_at(of, trend->since_ns); i < of->count; i++) {
		if ((double)holder->bytes[i] - error_of(holder, i) > lowest)
			return false;
		lowest = fmin(lowest, (double)holder->bytes[i] + error_of(holder, i));
	}
	return true;
}

/* NULL where no path leads to the memory. */
static const char *named(const char *path)
{
	return path__is_nameless(path) ? NULL : path;
}

static bool is_python(const struct holder *holder)
{
	return holder->type == TYPE(PYTHON);
}

/* The bound is on entries. It limits bytes only if these grow by the number of entries. */
static void apply_bound(struct clue *clue, const struct holder *holder, uint64_t first_blocks)
{
	uint64_t blocks = clue->suspect.blocks;
	double when_full =
		blocks ? (double)clue->suspect.bytes / (double)blocks * (double)holder->bound : 0;

	if (!holder->bound_by || clue->suspect.verdict > VERDICT_UNDECIDED ||
	    blocks <= first_blocks)
		return;
	if (when_full >
	    (double)(clue->room ? clue->room + clue->suspect.bytes : MAX_BOUNDED_BYTES)) {
		SAY(clue->suspect.remark, "its %s=%" PRIu64 " would allow %s", holder->bound_by,
		    holder->bound, BYTES(to_whole(when_full)));
		return;
	}
	/* With containers inside it, the growth may be within its entries. */
	if (blocks > holder->bound &&
	    strstr(strstr(holder->path, "[*]") ?: "", "[*]") != strrchr(holder->path, '[') &&
	    clue->suspect.is_growing)
		clue__rule(clue, clue->suspect.matters ? VERDICT_UNDECIDED : VERDICT_CACHE);
	else
		clue__rule(clue, VERDICT_CACHE);
	SAY(clue->suspect.remark, "its container is bounded by %s=%" PRIu64, holder->bound_by,
	    holder->bound);
}

static void advise(struct clue *clue, const struct holder *holder)
{
	struct suspect *suspect = &clue->suspect;

	if (holder->cycle)
		SAY(suspect->advice,
		    "Only a cycle (%.100s) holds it, which waits for a full collection. Break the cycle, as with a weak reference, or call gc.collect().",
		    holder->cycle);
	else if (holder->saved_by)
		SAY(suspect->advice,
		    "Autograd saved these for a graph that the holder keeps alive. Keep .item() or .detach() there, or run under torch.no_grad().");
	else if (holder->used_bytes && holder->used_bytes <= suspect->bytes / 2)
		SAY(suspect->advice,
		    "Views of only %s pin all of it. Keep a copy of each view (.clone() or .copy()) instead.",
		    BYTES(holder->used_bytes));
	else if (suspect->held_by)
		SAY(suspect->advice, "Remove what the holder no longer needs, or give it a bound.");
	else if (holder->path && strstr(holder->path, "<native>"))
		SAY(suspect->advice,
		    "No Python path leads to it: look for native code that keeps a reference.");
}

static struct clue *add_clue(struct trial *trial, const struct process_holders *of,
			     const struct holder *holder, const struct trend *trend, bool is_unsure)
{
	struct clue *clue = trial__add(trial, FROM_HOLDER, holder->type, holder->device, trend,
				       is_python(holder) ? MIN_HEAP_BYTES : 0);
	struct suspect *suspect = &clue->suspect;
	const size_t last = inspection_at(of, trend->end_ns);

	clue->holder = holder;
	clue->is_seldom_seen = of->count < ENOUGH_INSPECTIONS;

	suspect->what = is_python(holder)	    ? "Python objects" :
			holder->type == TYPE(NUMPY) ? "arrays" :
						      "tensors";
	suspect->held_by = named(holder->path);
	suspect->bytes = holder->bytes[last];
	suspect->blocks = holder->blocks[last];
	advise(clue, holder);
	if (is_unsure && suspect->verdict <= VERDICT_UNDECIDED) {
		clue->is_unsure = true;
		clue__rule(clue, VERDICT_UNDECIDED);
		SAY(suspect->remark,
		    "its members are replaced so fast that the inspections may be off by as much");
	}
	apply_bound(clue, holder, holder->blocks[0]);
	if (holder->label && !strcmp(holder->label, "weights") && !trend->is_growing) {
		clue__rule(clue, VERDICT_WARM_UP);
		SAY(clue->suspect.remark, "these are a model's weights");
	}
	return clue;
}

/* Not by type: the blocks of an array or a tensor may have been seen by the probes on malloc. */
static struct clue *clue_of(const struct keyed *by_holder, const struct held_share *share)
{
	struct clue **clue = keyed__find(by_holder, (uintptr_t)share->path, (uintptr_t)share->kind,
					 (uint64_t)share->device);

	return clue ? *clue : NULL;
}

static void give_stacks(const struct process_holders *of, const struct keyed *by_holder)
{
	struct keyed largest = { 0 };

	for_each_item(const struct held_share, share, &of->shares) {
		struct clue *clue = clue_of(by_holder, share);
		uint64_t *bytes = keyed__at(&largest, (uintptr_t)clue, 0, 0, sizeof(*bytes));

		if (!clue || !share->stack || share->bytes <= *bytes)
			continue;
		*bytes = share->bytes;
		clue->suspect.stack = share->stack;
	}
	keyed__clear(&largest);
}

/* @held is NULL if the holder of these blocks did not grow. */
static void join(const struct process_holders *of, struct clue *blocks, struct clue *held)
{
	bool is_leak = blocks->suspect.verdict == VERDICT_LEAK;
	bool is_open = held && held->suspect.verdict == VERDICT_UNDECIDED && !held->is_unsure &&
		       !held->holder->bound_by;

	if (held && held->is_echo) {
		/* Another stack's blocks already stand for this holder, and these add to them. */
		blocks->is_unsure = false;
	} else if (is_leak && is_open && blocks->is_partial &&
		   held->trend.grown >= blocks->trend.grown) {
		/* The probes show that it is steady, and the inspections how large it is. */
		held->trend.shape = SHAPE_STEADY;
		held->trend.duration_ns = MAX(held->trend.duration_ns, blocks->trend.duration_ns);
		held->suspect.remark[0] = '\0';
		clue__rule(held, VERDICT_LEAK);
		clue__absorb(held, blocks);
	} else if (is_leak && is_open) {
		/* The probes have seen more of its growth, and the inspections bear it out. */
		blocks->is_unsure &= held->trend.grown < blocks->trend.grown / 2;
		memcpy(blocks->suspect.advice, held->suspect.advice, sizeof(held->suspect.advice));
		if (!blocks->is_unsure)
			clue__absorb(blocks, held);
	} else if (held && (!is_leak || blocks->is_unsure ||
			    held->suspect.verdict == VERDICT_LEAK || held->holder->bound_by)) {
		clue__absorb(held, blocks);
	} else if (of->count >= MIN_INSPECTIONS &&
		   of->times_ns[of->count - 1] - of->times_ns[0] >= blocks->trend.duration_ns / 2 &&
		   blocks->suspect.verdict <= VERDICT_UNDECIDED &&
		   (blocks->is_unsure || !is_leak)) {
		bool is_early =
			blocks->trend.since_ns + blocks->trend.duration_ns <= of->times_ns[0];

		clue__rule(blocks, is_early ? VERDICT_WARM_UP : VERDICT_CACHE);
		blocks->suspect.is_growing = false;
		SAY(blocks->suspect.remark, "its holder %s",
		    is_early ? "has kept its size since" :
			       "is no larger for it, so these blocks replaced others");
	}
}

/* A tensor that is replaced at every step is freed before its address can be matched. A holder
 * without a stack and a stack without a holder are one cause if no other holder has that size.
 */
static void join_by_size(struct trial *trial, const struct process_holders *of, struct clue *blocks)
{
	const uint64_t bytes = blocks->suspect.bytes;
	struct clue *match = NULL;
	size_t matches = 0;

	if (blocks->is_echo || blocks->suspect.held_by || blocks->suspect.verdict != VERDICT_LEAK ||
	    blocks->suspect.blocks > MAX_REPLACED_BLOCKS)
		return;
	for_each_clue(held, &trial->clues) {
		if (held->source != FROM_HOLDER || held->suspect.stack || held->is_echo ||
		    held->type != blocks->type || held->suspect.device != blocks->suspect.device ||
		    held->suspect.blocks != blocks->suspect.blocks ||
		    MIN(held->suspect.bytes, bytes) < MAX(held->suspect.bytes, bytes) / 4 * 3)
			continue;
		match = held;
		matches++;
	}
	if (matches != 1)
		return;
	blocks->suspect.held_by = match->suspect.held_by;
	join(of, blocks, match);
}

void trial__judge_holders(struct trial *trial)
{
	const struct process_holders *of = holders__of(trial->holders, trial->process);
	size_t block_clues = trial->clues.count;
	struct keyed by_holder = { 0 };

	for_each_item(const struct holder, holder, &of->holders) {
		const struct history history = history_of(of, holder->bytes);
		const struct trend trend = history__trend(&history, &trial->work);
		bool is_unsure;

		if (trend.shape == SHAPE_FLAT ||
		    (is_python(holder) && trend.grown < MIN_HEAP_BYTES / 8))
			continue;
		is_unsure = may_be_misread(of, holder, &trend);
		if (is_unsure && trend.grown < MIN_BYTES)
			continue;
		*(struct clue **)keyed__at(&by_holder, (uintptr_t)holder->path,
					   (uintptr_t)holder->kind, (uint64_t)holder->device,
					   sizeof(void *)) =
			add_clue(trial, of, holder, &trend, is_unsure);
	}
	give_stacks(of, &by_holder);
	for (size_t i = 0; i < block_clues; i++) {
		struct clue *blocks = trial->clues.items[i];
		const struct held_share *share = holders__of_origin(trial->holders, blocks->origin);

		/* A block that was passing through says nothing of where the others are kept. */
		if (!share ||
		    (!blocks->is_partial && share->bytes < blocks->origin->sums.peak.bytes / 4))
			continue;
		blocks->suspect.held_by = named(share->path);
		join(of, blocks, clue_of(&by_holder, share));
	}
	for (size_t i = 0; i < block_clues; i++)
		join_by_size(trial, of, trial->clues.items[i]);
	keyed__clear(&by_holder);
}
