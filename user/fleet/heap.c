#include "fleet/heap.h"

#include <stdlib.h>

#include "formats/export/pprof.h"
#include "model/telling.h"
#include "util/clock.h"
#include "util/host.h"
#include "util/mem.h"

/* For each pool. The capture waits while a profile is made, so the smaller stacks are summed. */
#define MAX_HEAP_STACKS 200

struct writer {
	struct profile *profile;
	struct table locations;
	size_t max_stacks;
};

/* Leaves out the allocator's own frames, or every profile would have halMemAlloc on top. */
static void add_site(struct writer *writer, const struct saved_process *process,
		     const struct census_pool *pool, const struct census_site *site)
{
	static const struct stack none;
	const struct stack *stack = site->stack ?: &none;
	uint32_t first = stack__allocator_caller(stack), native = stack->native_count - first;
	size_t count = (size_t)native + stack->python_count;
	struct saved_frame *frames = xcalloc(count, sizeof(*frames));
	const struct saved_frame **list = xcalloc(count, sizeof(void *));
	const struct saved_stack saved = { .native = list,
					   .python = list + native,
					   .native_count = native,
					   .python_count = stack->python_count };
	const struct saved_pool where = { .type = pool->type, .device = pool->device };
	const struct saved_site origin = { .pool = &where, .stack = &saved };
	const struct pprof_sample sample = { &origin,
					     process,
					     site->allocated_blocks,
					     site->live_blocks,
					     site->allocated_bytes,
					     site->live_bytes };

	for (size_t i = 0; i < count; i++) {
		const struct frame *frame =
			i < native ? stack->native[first + i] : stack->python[i - native];

		frames[i] = (struct saved_frame){ (uintptr_t)frame, frame->function, frame->module,
						  frame->file,	    frame->offset,   frame->line,
						  frame->is_entry };
		list[i] = &frames[i];
	}
	if (site->allocated_bytes)
		pprof__add_sample(writer->profile, &writer->locations, &sample);
	free(list);
	free(frames);
}

static int compare_sites(const void *left, const void *right)
{
	const struct census_site *a = *(void *const *)left, *b = *(void *const *)right;

	if (a->live_bytes != b->live_bytes)
		return a->live_bytes < b->live_bytes ? 1 : -1;
	return (a->allocated_bytes < b->allocated_bytes) -
	       (a->allocated_bytes > b->allocated_bytes);
}

static void add_pool(struct writer *writer, const struct saved_process *process,
		     const struct census_pool *pool)
{
	void **sites = table__values(&pool->sites);
	struct census_site rest = pool->rest;

	qsort(sites, pool->sites.count, sizeof(*sites), compare_sites);
	for (size_t i = 0; i < pool->sites.count; i++) {
		const struct census_site *site = sites[i];

		if (i < writer->max_stacks) {
			add_site(writer, process, pool, site);
			continue;
		}
		rest.live_bytes += site->live_bytes;
		rest.live_blocks += site->live_blocks;
		rest.allocated_bytes += site->allocated_bytes;
		rest.allocated_blocks += site->allocated_blocks;
	}
	add_site(writer, process, pool, &rest);
	free(sites);
}

static int write_profile(FILE *out, const struct census *census, uint64_t sample_bytes,
			 const char *default_type, size_t max_stacks)
{
	struct profile *profile = profile__new(default_type);
	struct writer writer = { profile, .max_stacks = max_stacks };
	const struct census_process *process;
	struct saved_run run = { 0 };
	struct utsname system;
	size_t cursor = 0, size;
	void *data = NULL;
	int err;

	uname(&system);
	run.host = host_name(&system);
	while ((process = table__next(&census->processes, &cursor))) {
		const struct saved_process saved = {
			.run = &run,
			.pid = process->pid,
			.comm = process->comm,
			.container_id = process->container_id,
			.pod_uid = process->pod_uid,
		};

		for (size_t i = 0; i < process->pool_count; i++)
			add_pool(&writer, &saved, process->pools[i]);
	}
	table__clear(&writer.locations, free);
	profile__comment(profile, "Pools nest: choose one with -tagfocus pool=TYPE");
	if (sample_bytes)
		profile__comment(profile, "Small blocks are sampled: their values are estimates");
	err = profile__finish(profile, clock_ns(CLOCK_REALTIME), 0, &data, &size);
	if (!err)
		fwrite(data, 1, size, out);
	free(data);
	profile__free(profile);
	return err;
}

int heap__write(FILE *out, const struct census *census, uint64_t sample_bytes)
{
	return write_profile(out, census, sample_bytes, "inuse_space", MAX_HEAP_STACKS);
}

/* Scrapers subtract each profile from the next, stack by stack. A stack that moved into or out of
 * the sum of the smaller ones would seem to allocate all its bytes again, so none is summed.
 */
int heap__write_allocs(FILE *out, const struct census *census, uint64_t sample_bytes)
{
	return write_profile(out, census, sample_bytes, "alloc_space", CENSUS_MAX_SITES);
}
