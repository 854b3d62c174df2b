#include "agent/heap.h"

#include <stdlib.h>

#include "agent/node.h"
#include "export/pprof.h"
#include "util/clock.h"
#include "util/mem.h"

/* For each pool. The capture waits while a profile is made, so the smaller stacks are summed. */
#define MAX_HEAP_STACKS 200

static int compare_origins(const void *left, const void *right)
{
	const struct origin *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->sums.held.bytes, a->sums.held.bytes) ?:
		       ORDER(b->sums.allocated.bytes, a->sums.allocated.bytes);
}

/* Those past the process's limit, or past @max_stacks in this pool, are summed without a stack. */
static void add_holding(struct pprof *pprof, const struct process *process,
			const struct holding *holding, size_t max_stacks)
{
	struct origin rest = { .process = (struct process *)process, .pool = holding->pool };
	void **origins = xcalloc(process->origins.count, sizeof(void *));
	size_t count = 0;

	for (size_t i = 0; i < process->origins.count; i++) {
		struct origin *origin = process->origins.items[i];

		if (origin->holding == holding && origin->stack && i < NODE_MAX_STACKS)
			origins[count++] = origin;
		else if (origin->holding == holding)
			sums__merge(&rest.sums, &origin->sums);
	}
	qsort(origins, count, sizeof(*origins), compare_origins);
	for (size_t i = 0; i < count; i++) {
		if (i < max_stacks)
			pprof__add(pprof, origins[i]);
		else
			sums__merge(&rest.sums, &((struct origin *)origins[i])->sums);
	}
	pprof__add(pprof, &rest);
	free(origins);
}

static int write_profile(FILE *out, const struct stream *stream, uint64_t sample_bytes,
			 const char *default_type, size_t max_stacks)
{
	/* With their own frames, every profile would have the same function on top. */
	struct pprof pprof = { profile__new(default_type), .skips_allocators = true };

	for_each_process(process, stream)
		for_each_item(const struct holding, holding, &process->holdings)
			add_holding(&pprof, process, holding, max_stacks);
	profile__comment(pprof.profile, "Pools nest: choose one with -tagfocus pool=TYPE");
	if (sample_bytes)
		profile__comment(pprof.profile,
				 "Small blocks are sampled: their values are estimates");
	return pprof__write(&pprof, clock_ns(CLOCK_REALTIME), 0, out);
}

int heap__write(FILE *out, const struct stream *stream, uint64_t sample_bytes)
{
	return write_profile(out, stream, sample_bytes, "inuse_space", MAX_HEAP_STACKS);
}

/* Scrapers subtract each profile from the next, stack by stack. A stack that moved into or out of
 * the sum of the smaller ones would seem to allocate all its bytes again, so none is summed.
 */
int heap__write_allocs(FILE *out, const struct stream *stream, uint64_t sample_bytes)
{
	return write_profile(out, stream, sample_bytes, "alloc_space", NODE_MAX_STACKS);
}
