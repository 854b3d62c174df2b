#include "agent/heap.h"

#include <stdlib.h>

#include "export/pprof.h"
#include "util/clock.h"
#include "util/mem.h"

/* For each pool. The capture waits while a profile is made, so the smaller stacks are summed. */
#define MAX_HEAP_STACKS 200

struct sample {
	const struct origin *origin;
	struct profile_values values;
	bool is_first; /* among its process's first NODE_MAX_STACKS */
};

static int compare_samples(const void *left, const void *right)
{
	const struct sample *a = left, *b = right;

	return ORDER(b->values.inuse_space, a->values.inuse_space) ?:
		       ORDER(b->values.alloc_space, a->values.alloc_space);
}

static struct profile_values values_of(const struct node *node, const struct origin *origin)
{
	const struct surviving surviving = node__surviving(node, origin);
	const struct sums *sums = &origin->sums;

	return (struct profile_values){ tally__blocks(&sums->allocated), sums->allocated.bytes,
					tally__blocks(&sums->held) + surviving.blocks,
					sums->held.bytes + surviving.bytes };
}

static void move(uint64_t *from, uint64_t *to)
{
	*to += *from;
	*from = 0;
}

/* Scrapers subtract each profile from the next, stack by stack. A stack that moved into or out of
 * the sum of the smaller ones would seem to allocate all its bytes again. So with @is_cumulative,
 * it is a process's first stacks that keep their own totals, and not its largest.
 */
static void add_holding(struct pprof *pprof, const struct node *node, const struct process *process,
			const struct holding *holding, bool is_cumulative)
{
	const struct origin nowhere = { .process = (struct process *)process,
					.pool = holding->pool };
	struct sample *samples = xcalloc(process->origins.count + 1, sizeof(*samples));
	struct profile_values rest = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < process->origins.count; i++) {
		const struct origin *origin = process->origins.items[i];

		if (origin->holding == holding)
			samples[count++] = (struct sample){ origin, values_of(node, origin),
							    .is_first = i < NODE_MAX_STACKS };
	}
	qsort(samples, count, sizeof(*samples), compare_samples);
	for (size_t i = 0; i < count; i++) {
		struct profile_values *values = &samples[i].values;
		bool is_large = i < MAX_HEAP_STACKS;

		if (!(is_cumulative ? samples[i].is_first : is_large)) {
			move(&values->alloc_objects, &rest.alloc_objects);
			move(&values->alloc_space, &rest.alloc_space);
		}
		if (!is_large && !values->alloc_objects) {
			move(&values->inuse_objects, &rest.inuse_objects);
			move(&values->inuse_space, &rest.inuse_space);
		}
		if (values->alloc_objects || values->inuse_space)
			pprof__add_values(pprof, samples[i].origin, values);
	}
	if (rest.alloc_objects || rest.inuse_space)
		pprof__add_values(pprof, &nowhere, &rest);
	free(samples);
}

static void add_holders(struct pprof *pprof, const struct process *process,
			const struct process_holders *of)
{
	for_each_item(const struct holder, holder, &of->holders)
		if (of->count && holder->bytes[of->count - 1])
			pprof__add_holder(
				pprof, process, holder->path,
				&(struct pool){ .type = holder->type, .device = holder->device },
				&(struct profile_values){
					.inuse_objects = holder->blocks[of->count - 1],
					.inuse_space = holder->bytes[of->count - 1] });
}

static int write_profile(FILE *out, const struct node *node, uint64_t sample_bytes,
			 bool is_cumulative)
{
	/* Or else every profile would have the same function on top. */
	struct pprof pprof = { profile__new(is_cumulative ? "alloc_space" : "inuse_space"),
			       .opens_at_caller = true };

	for_each_process(process, node->stream) {
		for_each_item(const struct holding, holding, &process->holdings)
			add_holding(&pprof, node, process, holding, is_cumulative);
		add_holders(&pprof, process,
			    holders__of(suspects__holders(node->suspects), process));
	}
	profile__comment(pprof.profile, "Pools nest: choose one with -tagfocus pool=TYPE");
	if (sample_bytes)
		profile__comment(pprof.profile,
				 "Small blocks are sampled: their values are estimates");
	return pprof__write(&pprof, clock_ns(CLOCK_REALTIME), 0, out);
}

int heap__write(FILE *out, const struct node *node, uint64_t sample_bytes)
{
	return write_profile(out, node, sample_bytes, false);
}

int heap__write_allocs(FILE *out, const struct node *node, uint64_t sample_bytes)
{
	return write_profile(out, node, sample_bytes, true);
}
