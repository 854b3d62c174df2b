/* One sample for each origin. */
#include "export/pprof.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "export/export.h"
#include "trace/stack.h"
#include "trace/block.h"
#include "util/containers.h"
#include "util/log.h"
#include "util/mem.h"

#define RETAINED_POOL "retained"

static uint64_t location_of(struct pprof *pprof, const struct frame *frame)
{
	uint64_t *location = table__make(&pprof->locations, (uintptr_t)frame, sizeof(*location));

	if (!*location) {
		char *name = frame__name(frame);

		*location = profile__location(
			pprof->profile, &(struct profile_frame){ name, frame->file, frame->module,
								 frame->offset, frame->line });
		free(name);
	}
	return *location;
}

/* Pools nest, so each type gets a root frame of its own, under which no byte counts twice. */
static uint64_t root_of(struct pprof *pprof, const char *pool)
{
	char *root = xasprintf("[%s]", pool);
	uint64_t location =
		profile__location(pprof->profile, &(struct profile_frame){ .function = root });

	free(root);
	return location;
}

static uint64_t *locate(struct pprof *pprof, const struct origin *origin, uint32_t *count)
{
	const struct stack stack = origin->stack ? *origin->stack : (struct stack){ 0 };
	const struct frame *caller = pprof->opens_at_caller ? stack__caller(&stack) : NULL;
	uint32_t length, first = 0;
	const struct frame **path = stack__call_path(&stack, &length);
	uint64_t *locations = xcalloc(length + 1, sizeof(*locations));

	while (caller && first < length && path[first] != caller)
		first++;
	*count = 0;
	for (uint32_t i = first < length ? first : 0; i < length; i++)
		locations[(*count)++] = location_of(pprof, path[i]);
	locations[(*count)++] = root_of(pprof, origin->pool->type->name);
	free(path);
	return locations;
}

/* @own has the three labels that are not the process's. */
static void add_sample(struct pprof *pprof, const struct process *process,
		       const struct profile_label own[3], const uint64_t *locations, uint32_t count,
		       const struct profile_values *values)
{
	char pid[16];
	const struct profile_label labels[] = {
		own[0],
		own[1],
		own[2],
		{ "pid", pid },
		{ "comm", process->comm },
		{ "container_id", process->container_id },
		{ "pod_uid", process->pod_uid },
		{ "host", process->run->host },
	};

	snprintf(pid, sizeof(pid), "%d", process->pid);
	profile__sample(pprof->profile, locations, count, labels, ARRAY_SIZE(labels), values);
}

void pprof__add_values(struct pprof *pprof, const struct origin *origin,
		       const struct profile_values *values)
{
	char device[DEVICE_NAME_SIZE];
	const struct profile_label own[] = { { "pool", origin->pool->type->name },
					     { "device",
					       device_name(device, origin->pool->device) },
					     { "owner", origin->owner } };
	uint32_t count;
	uint64_t *locations = locate(pprof, origin, &count);

	add_sample(pprof, origin->process, own, locations, count, values);
	free(locations);
}

void pprof__add(struct pprof *pprof, const struct origin *origin)
{
	const struct tally *allocated = &origin->sums.allocated;
	const struct tally live =
		origin->process->end_ns ? sums__never_freed(&origin->sums) : origin->sums.held;

	if (allocated->samples)
		pprof__add_values(pprof, origin,
				  &(struct profile_values){ tally__blocks(allocated),
							    allocated->bytes, tally__blocks(&live),
							    live.bytes });
}

void pprof__add_holder(struct pprof *pprof, const struct process *process, const char *path,
		       const struct pool *pool, const struct profile_values *values)
{
	char device[DEVICE_NAME_SIZE];
	const struct profile_label own[] = { { "pool", RETAINED_POOL },
					     { "device", device_name(device, pool->device) },
					     { "type", pool->type->name } };
	const uint64_t locations[] = {
		profile__location(pprof->profile, &(struct profile_frame){ .function = path }),
		root_of(pprof, RETAINED_POOL),
	};

	add_sample(pprof, process, own, locations, ARRAY_SIZE(locations), values);
}

int pprof__write(struct pprof *pprof, uint64_t start_ns, uint64_t duration_ns, FILE *out)
{
	void *data = NULL;
	size_t size;
	int err = profile__finish(pprof->profile, start_ns, duration_ns, &data, &size);

	if (!err)
		fwrite(data, 1, size, out);
	free(data);
	table__clear(&pprof->locations, free);
	profile__free(pprof->profile);
	return err;
}

static void add_comments(struct profile *profile, const struct stream *stream)
{
	size_t count;
	const struct pool **pools = stream__sorted_pools(stream, &count);
	bool has_many_types = false;
	uint64_t unknown_bytes = 0;
	char text[160];

	for (size_t i = 0; i < count; i++) {
		has_many_types |= pools[i]->type != pools[0]->type;
		unknown_bytes += pools[i]->sums.unknown.bytes;
	}
	free(pools);
	if (has_many_types)
		profile__comment(profile, "Pools may lie inside one another, so the total can "
					  "count bytes twice: choose one with -tagfocus pool=TYPE");
	if (stream->is_sampled)
		profile__comment(profile, "The trace is sampled: all values are estimates");
	snprintf(text, sizeof(text),
		 "%" PRIu64 " records were lost; %" PRIu64
		 " bytes of unknown fate are left out of inuse_space",
		 stream->lost, unknown_bytes);
	if (stream->lost || unknown_bytes)
		profile__comment(profile, text);
}

int export_pprof(struct reader *reader, struct whole_file *out)
{
	const struct stream *stream = reader__stream(reader);
	struct pprof pprof = { 0 };
	int err = reader__run(reader);

	if (err)
		return err;
	pprof.profile = profile__new("inuse_space");
	for_each_process(process, stream)
		for_each_item(const struct origin, origin, &process->origins)
			pprof__add(&pprof, origin);
	add_comments(pprof.profile, stream);
	err = pprof__write(&pprof, stream->start_ns, stream->now_ns - stream->start_ns,
			   out->stream);
	if (err)
		log_line("cannot compress the profile: %s; export less with --pid or --type",
			 strerror(-err));
	return err;
}
