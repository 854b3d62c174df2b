/* The Trace Event Format, JSON that Perfetto and chrome://tracing open.
 *
 * Its times are microseconds, read as doubles, so they count from the start of the trace to keep
 * the nanoseconds. Slices on one track must nest: a thread's own track has its Python spans, a side
 * track has its operators and queue stages, and mstx ranges, which may overlap, are asynchronous.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/export.h"
#include "formats/export/nesting.h"
#include "formats/json.h"
#include "model/device.h"
#include "util/containers.h"
#include "util/mem.h"

/* Above the kernel's PID_MAX_LIMIT, so that an id made up from it is nobody's. */
#define SPARE_IDS (1 << 23)

struct process_track {
	int64_t pid;
	uint64_t ranges_begun;
	struct table open_ranges; /* names, by range id */
};

struct counter {
	const struct saved_process *process;
	const struct saved_pool *pool;
	uint64_t bytes, reserved;
};

struct side_track {
	bool is_named;
	uint64_t depth;
};

struct perfetto {
	struct listener listener;
	const struct read_totals *totals;
	FILE *out;
	struct json json;
	struct keyed processes, counters, side_tracks;
	struct table pids_taken;
};

static struct perfetto *of_listener(struct listener *listener)
{
	return (struct perfetto *)listener;
}

static struct process_track *track_of(struct perfetto *perfetto,
				      const struct saved_process *process)
{
	struct process_track *track =
		keyed__at(&perfetto->processes, process->id, 0, 0, sizeof(*track));

	/* Two hosts, or two runs, may have used one pid. */
	if (!track->pid)
		track->pid = table__put(&perfetto->pids_taken, (uint64_t)process->pid, track) ?
				     SPARE_IDS + (int64_t)process->id :
				     process->pid;
	return track;
}

static void put_microseconds(struct json *json, const char *key, uint64_t ns)
{
	char fraction[8];

	snprintf(fraction, sizeof(fraction), ".%03u", (unsigned int)(ns % 1000));
	json__unsigned(json, key, ns / 1000);
	json__put_literal(json, fraction);
}

static uint64_t since_origin(const struct perfetto *perfetto, uint64_t time_ns)
{
	return time_ns > perfetto->totals->origin_ns ? time_ns - perfetto->totals->origin_ns : 0;
}

struct entry {
	const char *phase, *category, *name;
	const struct saved_process *process; /* NULL for a global instant */
	int64_t tid;			     /* 0 for the whole process */
	uint64_t time_ns;
	uint64_t end_ns; /* of phase X */
	uint64_t id;	 /* of phases b and e */
};

/* Leaves "args" open. */
static struct json *begin_entry(struct perfetto *perfetto, struct entry entry)
{
	int64_t pid = entry.process ? track_of(perfetto, entry.process)->pid : 0;
	uint64_t start = since_origin(perfetto, entry.time_ns);
	struct json *json = &perfetto->json;

	json__open(json, NULL, '{');
	json__text(json, "ph", entry.phase);
	json__text(json, "cat", entry.category);
	json__text(json, "name", entry.name ? entry.name : entry.category);
	json__signed(json, "pid", pid);
	json__signed(json, "tid", entry.tid ? entry.tid : pid);
	put_microseconds(json, "ts", start);
	if (entry.phase[0] == 'X') {
		put_microseconds(json, "dur", since_origin(perfetto, entry.end_ns) - start);
	} else if (entry.phase[0] == 'i') {
		json__text(json, "s", entry.tid ? "t" : entry.process ? "p" : "g");
	} else if (strchr("be", entry.phase[0])) {
		json__open(json, "id2", '{');
		json__hex(json, "local", entry.id);
		json__close(json, '}');
	}
	json__open(json, "args", '{');
	return json;
}

static void end_entry(struct perfetto *perfetto)
{
	struct json *json = &perfetto->json;

	json__put_literal(json, "}}\n");
	json->needs_comma = true;
	fwrite(json->text, 1, json->length, perfetto->out);
	json->length = 0;
}

static void put_value(struct json *json, const struct attr *attr)
{
	if (attr->type == ATTR_TEXT)
		json__put_text(json, attr->as_text);
	else if (attr->type == ATTR_SIGNED)
		json__put_signed(json, attr->as_signed);
	else
		json__put_unsigned(json, attr->as_unsigned);
}

static void write_with_attrs(struct perfetto *perfetto, struct entry entry,
			     const struct saved_attrs *attrs)
{
	struct json *json = begin_entry(perfetto, entry);

	for (size_t i = 0; i < attrs->count; i++) {
		const struct attr *attr = &attrs->items[i];

		if (attr->type == ATTR_NULL)
			continue;
		json__text(json, NULL, attr->key);
		json__put_literal(json, ":");
		put_value(json, attr);
	}
	end_entry(perfetto);
}

/* Perfetto names the track by the entry's name and the series: "HAL device 0 bytes". */
static struct json *begin_counter(struct perfetto *perfetto, const struct saved_process *process,
				  const char *subject, int device, uint64_t time_ns)
{
	char text[DEVICE_NAME_SIZE];
	char *name = xasprintf("%s %s%s", subject, device == NO_DEVICE ? "" : "device ",
			       device_name(text, device));
	struct json *json = begin_entry(
		perfetto, (struct entry){ "C", "memory", name, process, .time_ns = time_ns });

	free(name);
	return json;
}

static void write_counter(struct perfetto *perfetto, const struct counter *counter,
			  uint64_t time_ns)
{
	struct json *json = begin_counter(perfetto, counter->process, counter->pool->type,
					  counter->pool->device, time_ns);

	json__unsigned(json, "bytes", counter->bytes);
	if (counter->reserved)
		json__unsigned(json, "reserved", counter->reserved);
	end_entry(perfetto);
}

static struct counter *counter_of(struct perfetto *perfetto, const struct saved_block *block)
{
	struct counter *counter = keyed__at(&perfetto->counters, block->process->id,
					    block->site->pool->id, 0, sizeof(*counter));

	counter->process = block->process;
	counter->pool = block->site->pool;
	return counter;
}

static void write_change(struct perfetto *perfetto, const struct saved_event *event)
{
	struct counter *counter = counter_of(perfetto, event->block);

	saved_attrs__number(&event->attrs, "total", &counter->reserved);
	if (!strcmp(event->event, "MALLOC")) {
		counter->bytes += event->block->bytes;
		write_counter(perfetto, counter, event->time_ns);
	}
}

/* What is left at the end gets no point, so the curve ends on it. */
static void on_ended(struct listener *self, const struct saved_block *block, enum block_state state,
		     uint64_t time_ns)
{
	struct counter *counter = counter_of(of_listener(self), block);

	counter->bytes -= block->bytes;
	if (state != BLOCK_LIVE || (block->process->has_exited && !counter->bytes))
		write_counter(of_listener(self), counter, time_ns);
}

static void write_snapshot(struct perfetto *perfetto, const struct saved_event *event)
{
	static const char *const series[] = { "rss",	     "traced", "driver_total", "baseline",
					      "unexplained", "free",   "allocated",    "reserved" };
	const char *pool = saved_attrs__text(&event->attrs, "pool");
	char *subject = xasprintf("%s%ssnapshot", pool ? pool : "", pool ? " " : "");

	for (size_t i = 0; i < ARRAY_SIZE(series); i++) {
		const struct attr *attr = saved_attrs__find(&event->attrs, series[i]);
		int device = event->device;
		struct json *json;

		/* Each device's snapshot repeats the process's RSS. */
		if (!attr || (attr->type != ATTR_SIGNED && attr->type != ATTR_UNSIGNED) ||
		    (i == 0 && event->device != NO_DEVICE))
			continue;
		/* On the line for the whole process, this is still a device's figure. */
		if (device == NO_DEVICE && !strcmp(series[i], "free"))
			device = UNKNOWN_DEVICE;
		json = begin_counter(perfetto, event->process, subject, device, event->time_ns);
		json__key(json, series[i]);
		put_value(json, attr);
		end_entry(perfetto);
	}
	free(subject);
}

/* msMemScope's rows have no range_id: it counts the starts, and names the number in the end. */
static void write_range(struct perfetto *perfetto, const struct saved_event *event,
			struct entry entry)
{
	struct process_track *track = track_of(perfetto, event->process);
	char *name = NULL;

	if (!strcmp(event->type, "Range_start")) {
		entry.phase = "b";
		entry.id = ++track->ranges_begun;
		saved_attrs__number(&event->attrs, "range_id", &entry.id);
		free(table__put(&track->open_ranges, entry.id, xstrdup(entry.name)));
	} else {
		sscanf(entry.name, RANGE_END_PREFIX "%" SCNu64, &entry.id);
		saved_attrs__number(&event->attrs, "range_id", &entry.id);
		entry.phase = "e";
		entry.name = name = table__take(&track->open_ranges, entry.id);
	}
	if (entry.name)
		write_with_attrs(perfetto, entry, &event->attrs);
	free(name);
}

static struct side_track *move_aside(struct perfetto *perfetto, struct entry *entry)
{
	struct side_track *track = keyed__at(&perfetto->side_tracks, entry->process->id,
					     (uint32_t)entry->tid, 0, sizeof(*track));
	char name[48];

	snprintf(name, sizeof(name), "operators and queues of %" PRId64, entry->tid);
	entry->tid += 2LL * SPARE_IDS;
	if (!track->is_named) {
		struct entry metadata = { "M", "__metadata", "thread_name", entry->process,
					  .tid = entry->tid };

		json__text(begin_entry(perfetto, metadata), "name", name);
		end_entry(perfetto);
	}
	track->is_named = true;
	return track;
}

static void write_operator(struct perfetto *perfetto, const struct saved_event *event,
			   struct entry entry)
{
	struct side_track *track = move_aside(perfetto, &entry);
	bool begins = strstr(event->type, "START");

	/* It began before the trace. */
	if (!begins && !track->depth)
		return;
	track->depth += begins ? 1 : -1;
	entry.phase = begins ? "B" : "E";
	write_with_attrs(perfetto, entry, &event->attrs);
}

static void write_queue_stage(struct perfetto *perfetto, const struct saved_event *event,
			      struct entry entry)
{
	uint64_t duration;

	if (!saved_attrs__number(&event->attrs, "duration_ns", &duration) ||
	    duration > event->time_ns)
		return;
	move_aside(perfetto, &entry);
	entry.phase = "X";
	entry.end_ns = event->time_ns;
	entry.time_ns -= duration;
	write_with_attrs(perfetto, entry, &event->attrs);
}

static void on_event(struct listener *self, const struct saved_event *event)
{
	struct perfetto *perfetto = of_listener(self);
	struct entry entry = { "i",
			       event->event,
			       event->name ? event->name : event->type,
			       event->process,
			       event->tid,
			       .time_ns = event->time_ns };

	if (!strcmp(event->event, "MALLOC") || !strcmp(event->event, "FREE")) {
		if (event->block)
			write_change(perfetto, event);
	} else if (!strcmp(event->event, "SNAPSHOT")) {
		write_snapshot(perfetto, event);
	} else if (!strncmp(event->type, "Range_", strlen("Range_"))) {
		write_range(perfetto, event, entry);
	} else if (!strcmp(event->event, "OP_LAUNCH")) {
		write_operator(perfetto, event, entry);
	} else if (!strcmp(event->event, "QUEUE")) {
		write_queue_stage(perfetto, event, entry);
	} else {
		write_with_attrs(perfetto, entry, &event->attrs);
	}
}

static void write_span(void *perfetto, const struct saved_span *span)
{
	struct entry entry = { "X",	  "python",	  span->function,	 span->process,
			       span->tid, span->start_ns, .end_ns = span->end_ns };

	json__bool(begin_entry(perfetto, entry), "sampled", span->sampled);
	end_entry(perfetto);
}

static void on_loss(struct listener *self, const struct saved_loss *loss)
{
	struct entry entry = { "i", "lost", "records lost", loss->process,
			       .time_ns = loss->time_ns };
	struct json *json = begin_entry(of_listener(self), entry);

	json__unsigned(json, "count", loss->count);
	json__text(json, "cause", loss->cause);
	end_entry(of_listener(self));
}

/* A process's name may be learnt late. */
static void on_process_ended(struct listener *self, const struct saved_process *process,
			     uint64_t time_ns)
{
	struct entry entry = { "M", "__metadata", "process_name", process, .time_ns = time_ns };
	const char *comm = process->comm ? process->comm : "process";
	char *name = track_of(of_listener(self), process)->pid == process->pid ?
			     xstrdup(comm) :
			     xasprintf("%s (pid %d)", comm, process->pid);

	json__text(begin_entry(of_listener(self), entry), "name", name);
	end_entry(of_listener(self));
	free(name);
}

int export_perfetto(struct reader *reader, struct whole_file *out)
{
	struct perfetto perfetto = { .listener = { .event = on_event,
						   .block_ended = on_ended,
						   .loss = on_loss,
						   .process_ended = on_process_ended },
				     .totals = reader__totals(reader),
				     .out = out->stream };
	struct nesting nesting;
	int err;

	fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", out->stream);
	reader__listen(reader, &perfetto.listener);
	nesting__listen(&nesting, reader);
	err = reader__run(reader);
	nesting__drain(&nesting, write_span, &perfetto);
	fprintf(out->stream, "],\"metadata\":{\"origin_ns\":\"%" PRIu64 "\",\"sampled\":%s}}\n",
		perfetto.totals->origin_ns, perfetto.totals->is_sampled ? "true" : "false");
	json__clear(&perfetto.json);
	for (size_t i = 0; i < perfetto.processes.count; i++)
		table__clear(&((struct process_track *)perfetto.processes.items[i])->open_ranges,
			     free);
	keyed__clear(&perfetto.processes);
	keyed__clear(&perfetto.counters);
	keyed__clear(&perfetto.side_tracks);
	table__clear(&perfetto.pids_taken, NULL);
	return err;
}
