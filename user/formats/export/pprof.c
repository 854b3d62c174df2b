/* One sample for each site and process: all that it allocated, and what it never freed. */
#include "formats/export/pprof.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/export.h"
#include "formats/frames.h"
#include "model/device.h"
#include "util/containers.h"
#include "util/log.h"
#include "util/mem.h"

struct pprof {
	struct listener listener;
	struct keyed samples;
	uint64_t unknown_bytes;
};

static void on_ended(struct listener *self, const struct saved_block *block, enum block_state state,
		     uint64_t time_ns)
{
	struct pprof *pprof = (struct pprof *)self;
	struct pprof_sample *sample =
		keyed__at(&pprof->samples, block->site->id, block->process->id, 0, sizeof(*sample));

	(void)time_ns;
	sample->site = block->site;
	sample->process = block->process;
	sample->blocks += block->weight;
	sample->bytes += block->bytes;
	if (state == BLOCK_LIVE) {
		sample->live_blocks += block->weight;
		sample->live_bytes += block->bytes;
	} else if (state == BLOCK_UNKNOWN) {
		pprof->unknown_bytes += block->bytes;
	}
}

static uint64_t location_of(struct profile *profile, struct table *known,
			    const struct saved_frame *saved)
{
	uint64_t *location = table__get(known, saved->id);

	if (!location) {
		char *name = frame_name(saved);
		const struct profile_frame frame = { name, saved->file, saved->module,
						     saved->offset, saved->line };

		location = xcalloc(1, sizeof(*location));
		*location = profile__location(profile, &frame);
		table__put(known, saved->id, location);
		free(name);
	}
	return *location;
}

/* Pools nest, so each type gets a root frame of its own, under which no byte counts twice. */
static uint64_t *locate(struct profile *profile, struct table *known, const struct saved_site *site,
			size_t *count)
{
	struct path_frame *path = call_path(site->stack, count);
	uint64_t *locations = xcalloc(*count + 1, sizeof(*locations));
	char *root = xasprintf("[%s]", site->pool->type);

	for (size_t i = 0; i < *count; i++)
		locations[i] = location_of(profile, known, path[i].frame);
	locations[(*count)++] =
		profile__location(profile, &(struct profile_frame){ .function = root });
	free(root);
	free(path);
	return locations;
}

void pprof__add_sample(struct profile *profile, struct table *known,
		       const struct pprof_sample *sample)
{
	const struct saved_pool *pool = sample->site->pool;
	char device[DEVICE_NAME_SIZE], pid[16];
	const struct profile_label labels[] = {
		{ "pool", pool->type },
		{ "device", device_name(device, pool->device) },
		{ "owner", sample->site->owner },
		{ "pid", pid },
		{ "comm", sample->process->comm },
		{ "container_id", sample->process->container_id },
		{ "pod_uid", sample->process->pod_uid },
		{ "host", sample->process->run->host },
	};
	const struct profile_values values = { to_bytes(sample->blocks), sample->bytes,
					       to_bytes(sample->live_blocks), sample->live_bytes };
	size_t count;
	uint64_t *locations = locate(profile, known, sample->site, &count);

	snprintf(pid, sizeof(pid), "%d", sample->process->pid);
	profile__sample(profile, locations, count, labels, ARRAY_SIZE(labels), &values);
	free(locations);
}

static void add_comments(struct profile *profile, const struct pprof *pprof,
			 const struct read_totals *totals)
{
	char text[160];

	for (size_t i = 1; i < pprof->samples.count; i++) {
		const struct pprof_sample *first = pprof->samples.items[0];
		const struct pprof_sample *other = pprof->samples.items[i];

		if (strcmp(first->site->pool->type, other->site->pool->type) != 0) {
			profile__comment(profile,
					 "Pools may lie inside one another, so the total can "
					 "count bytes twice: choose one with -tagfocus pool=TYPE");
			break;
		}
	}
	if (totals->is_sampled)
		profile__comment(profile, "The trace is sampled: all values are estimates");
	if (totals->lost || pprof->unknown_bytes) {
		snprintf(text, sizeof(text),
			 "%" PRIu64 " records were lost; %" PRIu64
			 " bytes of unknown fate are left out of inuse_space",
			 totals->lost, pprof->unknown_bytes);
		profile__comment(profile, text);
	}
}

static int write_profile(const struct pprof *pprof, const struct read_totals *totals,
			 struct whole_file *out)
{
	struct profile *profile = profile__new("inuse_space");
	struct table known = { 0 };
	void *data = NULL;
	size_t size;
	int err;

	for (size_t i = 0; i < pprof->samples.count; i++)
		pprof__add_sample(profile, &known, pprof->samples.items[i]);
	table__clear(&known, free);
	add_comments(profile, pprof, totals);
	err = profile__finish(profile, totals->start_ns, totals->end_ns - totals->start_ns, &data,
			      &size);
	if (err)
		log_line("cannot compress the profile: %s; export less with --pid or --type",
			 strerror(-err));
	else
		fwrite(data, 1, size, out->stream);
	free(data);
	profile__free(profile);
	return err;
}

int export_pprof(struct reader *reader, struct whole_file *out)
{
	struct pprof pprof = { .listener.block_ended = on_ended };
	int err;

	reader__listen(reader, &pprof.listener);
	err = reader__run(reader);
	if (!err)
		err = write_profile(&pprof, reader__totals(reader), out);
	keyed__clear(&pprof.samples);
	return err;
}
