#include "capture/native_growth.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "trace/parts.h"
#include "util/clock.h"
#include "util/mem.h"
#include "util/sizes.h"

/* A rise is a new height by this much. One may be a load, so it takes two to mean growth. */
#define RISE_BYTES (256UL << 10)
/* Parts are read while they change, so they take in a little of whatever else grows. */
#define SMALLEST_SHARE 16
#define LONGEST_BETWEEN_RISES_NS (600 * NS_PER_SECOND)
/* Growth is over when this many rises have failed to come, but no sooner than after a while. */
#define MISSED_RISES 4
#define WHILE_NS (150 * NS_PER_SECOND) /* over twice the longest time between inspections */

/* What one provider can explain. Another allocator's blocks lie in mappings too. */
static const struct {
	const struct provider *provider;
	const char *parts[5];
} subjects[] = {
	{ &libc_provider, { PART_HEAP, PART_ALLOCATOR, PART_UNEXPLAINED } },
	{ &libc_maps_provider, { PART_MAPPINGS, PART_SHARED, PART_ALLOCATOR, PART_UNEXPLAINED } },
};

struct climb {
	uint64_t gathered;	/* from the parts since the last total */
	uint64_t height, total; /* at the last rise */
	uint64_t risen_ns, until_ns;
	uint64_t recent_peak, recent_since_ns;
};

struct climber {
	struct climb climbs[ARRAY_SIZE(subjects)], whole;
	bool has_parts;
	provider_mask growing;
};

struct native_growth {
	struct listener listener;
	struct stream *stream;
	struct table climbers; /* by pid */
};

/* With @is_confirmed, one rise is enough. */
static void note_level(struct climb *climb, uint64_t level, uint64_t total, bool is_confirmed,
		       uint64_t now)
{
	const uint64_t interval = now - climb->risen_ns;
	const bool is_second = climb->risen_ns && interval <= LONGEST_BETWEEN_RISES_NS;
	uint64_t share;

	if (!climb->recent_since_ns)
		*climb = (struct climb){ .height = level, .total = total, .recent_since_ns = now };
	share = (total - MIN(total, climb->total)) / SMALLEST_SHARE;
	climb->recent_peak = MAX(climb->recent_peak, level);
	if (level >= size_sum(climb->height, MAX(RISE_BYTES, share))) {
		if (is_second || is_confirmed)
			climb->until_ns = now + MAX(WHILE_NS, is_second * MISSED_RISES * interval);
		climb->risen_ns = now;
		climb->height = level;
		climb->total = total;
	}
	/* What is long past, such as a peak or the loading of a model, must not hide a leak. */
	if (now - climb->recent_since_ns >= WHILE_NS) {
		if (climb->recent_peak < climb->height || share > RISE_BYTES)
			climb->height = climb->recent_peak;
		climb->total = total;
		climb->recent_peak = level;
		climb->recent_since_ns = now;
	}
}

/* Totals come far more often than parts, and can stand for a part's second rise. */
static void note_total(struct climber *climber, uint64_t total, uint64_t now)
{
	note_level(&climber->whole, total, total, false, now);
	climber->growing = 0;
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++) {
		struct climb *climb = &climber->climbs[i];

		if (climber->has_parts)
			note_level(climb, climb->gathered, total, now < climber->whole.until_ns,
				   now);
		climb->gathered = 0;
		if (now < climb->until_ns)
			climber->growing |= provider_bit(subjects[i].provider);
	}
	climber->has_parts = false;
}

static void note_part(struct climber *climber, const char *name, uint64_t bytes)
{
	climber->has_parts = true;
	for (size_t i = 0; name && i < ARRAY_SIZE(subjects); i++)
		for (const char *const *part = subjects[i].parts; *part; part++)
			if (!strcmp(*part, name))
				climber->climbs[i].gathered =
					size_sum(climber->climbs[i].gathered, bytes);
}

static void on_reading(struct listener *self, const struct reading *reading)
{
	struct native_growth *growth = (struct native_growth *)self;
	struct climber *climber;

	if (reading->device != NO_DEVICE ||
	    (reading->kind != READING_PART && reading->kind != READING_TOTAL))
		return;
	climber = table__make(&growth->climbers, (uint64_t)reading->process->pid, sizeof(*climber));
	if (reading->kind == READING_PART)
		note_part(climber, attr_list__text(&reading->attrs, "name"),
			  reading__number(reading, "bytes"));
	else
		note_total(climber, reading__number(reading, "bytes"), reading->time_ns);
}

static void on_process_ended(struct listener *self, const struct process *process)
{
	free(table__take(&((struct native_growth *)self)->climbers, (uint64_t)process->pid));
}

struct native_growth *native_growth__new(struct stream *stream)
{
	struct native_growth *growth = xcalloc(1, sizeof(*growth));

	growth->listener.reading = on_reading;
	growth->listener.process_ended = on_process_ended;
	growth->stream = stream;
	stream__listen(stream, &growth->listener);
	return growth;
}

void native_growth__free(struct native_growth *growth)
{
	if (!growth)
		return;
	stream__unlisten(growth->stream, &growth->listener);
	table__clear(&growth->climbers, free);
	free(growth);
}

provider_mask native_growth__providers(const struct native_growth *growth, pid_t pid)
{
	const struct climber *climber =
		growth ? table__get(&growth->climbers, (uint64_t)pid) : NULL;

	return climber ? climber->growing : 0;
}
