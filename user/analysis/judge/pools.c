/* Clues from caching pools. A pool's growth shows three times: in its tenants' blocks, in what it
 * reserves, and in the driver's blocks under it. Only the innermost that grows is the cause.
 */
#include <inttypes.h>
#include <sys/param.h>

#include "analysis/judge/trial.h"

#define CACHE_ADVICE                                                                                 \
	"No block is lost: the pool keeps segments that no longer fit the requests. Round sizes up " \
	"to a few, set expandable_segments:True in PYTORCH_CUDA_ALLOC_CONF or "                      \
	"PYTORCH_NPU_ALLOC_CONF, or call empty_cache()."
#define PENDING_ADVICE                                                                   \
	"These blocks were freed, but wait for a stream or belong to another. Look for " \
	"record_stream() on a stream that never finishes, or for a new stream in each request."

static bool is_tenant(const struct clue *clue, const struct type *type, int device)
{
	return !clue->is_echo && clue->type && clue->suspect.device == device &&
	       (clue->type == type || type__lies_inside(clue->type, type));
}

/* Of the clues so far that lie in @type. */
static uint64_t tenants_growth(const struct trial *trial, const struct type *type, int device,
			       bool only_inside)
{
	uint64_t sum = 0;

	for_each_clue(clue, &trial->clues)
		if (is_tenant(clue, type, device) && !(only_inside && clue->type == type))
			sum += clue->trend.grown;
	return sum;
}

/* How much the figure that holds @clue's blocks grew meanwhile. It is false if there is none. */
static bool outer_growth(struct trial *trial, const struct clue *clue, uint64_t *bytes)
{
	const struct reserve *reserve = keyed__find(&trial->signs->reserves, (uintptr_t)clue->type,
						    (uint64_t)clue->suspect.device, 0);
	const struct total *total = trial__total(trial, clue->suspect.device);
	struct history history;

	*bytes = 0;
	if (reserve && reserve->allocated.last) {
		*bytes = trial__trend(trial, &reserve->allocated).grown;
		return true;
	}
	/* A pool may find room for a leak in what it has, so its standing still proves nothing. */
	if (reserve || clue->type->inside) {
		*bytes = reserve ? trial__trend(trial, &reserve->reserved).grown : 0;
		if (total && !*bytes)
			*bytes = (uint64_t)MAX(course__change(&total->course), 0);
		return *bytes >= clue->trend.grown / 2;
	}
	if (!total || total->course.count < 2)
		return false;
	history = history__of_course(&total->course);
	*bytes = history__trend(&history, &trial->work).grown;
	return true;
}

/* Blocks whose frees may have gone unseen are a leak only if what they lie in grew too. */
static void check_unsure(struct trial *trial, struct clue *clue)
{
	uint64_t outer;

	if (!outer_growth(trial, clue, &outer)) {
		clue__rule(clue, VERDICT_UNDECIDED);
		SAY(clue->suspect.remark, "%s, and no total says whether these only replaced them",
		    clue->is_partial ? "frees of older blocks are not seen in a sample" :
				       "as many blocks from before the trace were freed");
		if (clue->is_partial)
			SAY(clue->suspect.advice,
			    "Trace again with --sample-bytes 1 --max-overhead 0.");
	} else if (outer < clue->trend.grown / 4) {
		clue__rule(clue, VERDICT_CACHE);
		clue->suspect.is_growing = false;
		SAY(clue->suspect.remark,
		    "the total is no larger for it, so these blocks replaced others");
	} else if (!clue->is_partial && clue->trend.grown < outer / 8) {
		clue__rule(clue, VERDICT_UNDECIDED);
		SAY(clue->suspect.remark,
		    "as many blocks from before the trace were freed, and the total grew by too much else to tell");
	}
}

/* The pool's own count has every block, where the probes may have seen few or none. */
static void judge_allocated(struct trial *trial, const struct reserve *reserve)
{
	const struct curve *curve = reserve->allocated.last ? &reserve->allocated : NULL;
	struct clue *clue, *best = NULL;
	uint64_t explained = 0;
	struct trend trend;

	if (!curve)
		return;
	trend = trial__trend(trial, curve);
	trial__confirm(trial, reserve->device, &trend);
	for_each_clue(other, &trial->clues) {
		if (!is_tenant(other, reserve->type, reserve->device))
			continue;
		if (other->is_partial && other->suspect.verdict <= VERDICT_UNDECIDED)
			best = best && best->trend.grown > other->trend.grown ? best : other;
		else
			explained += other->trend.grown;
	}
	if (trend.shape < SHAPE_UNEVEN || trend.grown < MIN_BYTES || explained > trend.grown / 2 ||
	    (best && best->suspect.verdict == VERDICT_LEAK && trend.shape != SHAPE_STEADY))
		return;
	trend.grown -= explained;
	clue = trial__add(trial, FROM_POOL, reserve->type, reserve->device, &trend, 0);
	clue->suspect.what = "tensors";
	SAY(clue->suspect.remark, "that is the pool's own count");
	if (best)
		clue__absorb(clue, best);
	else
		SAY(clue->suspect.advice,
		    "For its stack, run: sudo memscope-bpf -p %d --max-overhead 0 -d 30 -o exact.jsonl.gz",
		    trial->process->pid);
}

static void blame_pool(struct clue *clue, enum verdict verdict)
{
	clue->source = FROM_POOL;
	clue->suspect.what = verdict == VERDICT_PENDING ?
				     "freed blocks that the pool cannot reuse" :
				     "memory that the pool reserves and does not use";
	if (clue->trend.shape == SHAPE_STEADY)
		clue__rule(clue, verdict);
	SAY(clue->suspect.advice, "%s", verdict == VERDICT_PENDING ? PENDING_ADVICE : CACHE_ADVICE);
}

static void judge_reserved(struct trial *trial, const struct reserve *reserve)
{
	struct trend trend = trial__trend(trial, &reserve->reserved);
	uint64_t since_ns = trend.since_ns + trend.duration_ns / 8;
	uint64_t used = reserve->most_used.value - curve__floor(&reserve->most_used, since_ns);
	uint64_t waiting = trial__trend(trial, &reserve->waiting).grown;
	bool is_pending = reserve->waiting.value ? waiting > trend.grown / 2 :
						   reserve->passed_over_bytes > trend.grown / 4 * 3;
	struct clue *clue;

	used = MAX(used, tenants_growth(trial, reserve->type, reserve->device, false));
	if (trend.shape < SHAPE_UNEVEN || used > trend.grown / 3 ||
	    reserve->reserved.value <= reserve->used)
		return;
	clue = trial__add(trial, FROM_POOL, reserve->type, reserve->device, &trend, 0);
	clue->suspect.pool = keyed__find(&trial->stream->pools, (uintptr_t)reserve->type,
					 (uint64_t)reserve->device, 0);
	clue->suspect.bytes = reserve->reserved.value - reserve->used;
	clue->trend.grown = MIN(trend.grown, clue->suspect.bytes);
	SAY(clue->suspect.remark, "meanwhile the most in use grew by %s", BYTES(used));
	blame_pool(clue, is_pending ? VERDICT_PENDING : VERDICT_FRAGMENTATION);
	clue->suspect.stack = reserve->asker;
}

/* What pools on @clue's device have taken from the driver, as far as they or their tenants tell. */
static uint64_t pools_growth(const struct trial *trial, const struct clue *clue)
{
	uint64_t sum = 0;

	for_each_item(const struct reserve, reserve, &trial->signs->reserves)
		if (reserve->device == clue->suspect.device && reserve->type->inside == clue->type)
			sum += trial__trend(trial, &reserve->reserved).grown;
	return MAX(sum, tenants_growth(trial, clue->type, clue->suspect.device, true));
}

static void judge_driver_blocks(struct trial *trial, struct clue *clue)
{
	uint64_t pools = pools_growth(trial, clue), all = 0, own = clue->trend.grown;

	for_each_clue(other, &trial->clues)
		if (other->source == FROM_BLOCKS && other->type == clue->type &&
		    other->suspect.device == clue->suspect.device)
			all += other->trend.grown;
	if (clue->is_segments && pools < own / 3 && clue->trend.shape >= SHAPE_UNEVEN &&
	    !clue->is_partial) {
		SAY(clue->suspect.remark,
		    "these are a pool's segments, and its blocks grew by only %s", BYTES(pools));
		blame_pool(clue, VERDICT_FRAGMENTATION);
	} else if (pools && (clue->is_segments || 3 * all <= 4 * pools ||
			     (3 * own <= 4 * pools && 3 * pools <= 4 * own))) {
		clue__rule(clue, VERDICT_CACHE);
		clue->suspect.is_growing = false;
		clue->is_segments = true;
		SAY(clue->suspect.remark,
		    "these are a pool's segments, and any cause is listed under the pool");
	}
}

void trial__judge_pools(struct trial *trial)
{
	for_each_clue(clue, &trial->clues)
		if (clue->is_unsure && !clue->is_echo && clue->suspect.verdict == VERDICT_LEAK)
			check_unsure(trial, clue);
	for_each_item(const struct reserve, reserve, &trial->signs->reserves) {
		judge_allocated(trial, reserve);
		judge_reserved(trial, reserve);
	}
	for_each_clue(clue, &trial->clues)
		if (clue->source == FROM_BLOCKS && clue->type->role == ROLE_DRIVER &&
		    clue->suspect.verdict <= VERDICT_UNDECIDED)
			judge_driver_blocks(trial, clue);
}
