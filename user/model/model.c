#include "model/model.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "util/clock.h"
#include "util/host.h"
#include "util/mem.h"

struct model *model__new(struct vocabulary vocabulary)
{
	struct model *model = xcalloc(1, sizeof(*model));
	struct stream *stream = &model->stream;
	struct utsname system;

	stream->catalog.vocabulary = vocabulary;
	stream->origin_ns = stream->start_ns = stream->now_ns = now_ns();
	/* Fixed once, so that a step of the wall clock bends no interval. */
	stream->epoch_offset = clock_ns(CLOCK_REALTIME) - stream->now_ns;
	uname(&system);
	model->run.host = catalog__text(&stream->catalog, host_name(&system));
	return model;
}

void model__free(struct model *model)
{
	if (!model)
		return;
	table__clear(&model->processes, NULL);
	queues__clear(&model->queues);
	stream__clear(&model->stream);
	free(model);
}

struct process *model__process(struct model *model, pid_t pid)
{
	struct process *process = table__get(&model->processes, (uint64_t)pid);

	if (!process) {
		process = process__new(&model->run, pid, model->stream.now_ns);
		table__put(&model->processes, (uint64_t)pid, process);
		stream__add_process(&model->stream, process);
	}
	return process;
}

void model__end_process(struct model *model, pid_t pid, bool has_exited)
{
	struct process *process = table__take(&model->processes, (uint64_t)pid);

	if (!process)
		return;
	if (has_exited && !process->has_exited)
		stream__reading(&model->stream,
				(struct reading){ READING_EXIT, process, .device = NO_DEVICE });
	stream__end_process(&model->stream, process);
}

void model__warn(struct model *model, pid_t pid, const char *topic, const char *text)
{
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "topic", topic);
	attrs__text(&attrs, "text", text);
	stream__reading(&model->stream,
			(struct reading){ READING_WARNING, model__process(model, pid),
					  .device = NO_DEVICE, .attrs = attrs__list(&attrs) });
}

static void put_allocated(struct json *json, const struct model *model)
{
	json__open(json, "allocated", '[');
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		if (!model->allocated[i].blocks)
			continue;
		json__open(json, NULL, '{');
		json__text(json, "allocator", keyspace__name(i));
		json__unsigned(json, "blocks", model->allocated[i].blocks);
		json__unsigned(json, "bytes", model->allocated[i].bytes);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void put_queues(struct json *json, const struct queues *queues)
{
	json__open(json, "queues", '[');
	for (size_t i = 0; i < queues->count; i++) {
		const struct latency *latency = queues->latencies[i];

		json__open(json, NULL, '{');
		json__text(json, "stage", latency->name);
		json__if_known(json, "device", (uint64_t)latency->key.device,
			       latency->key.device >= 0);
		json__if_known(json, "queue", latency->key.queue, latency->key.queue != NO_QUEUE);
		json__unsigned(json, "count", latency->count);
		json__unsigned(json, "mean_ns", latency->sum_ns / latency->count);
		json__unsigned(json, "p50_ns", latency__percentile(latency, 50));
		json__unsigned(json, "p99_ns", latency__percentile(latency, 99));
		json__unsigned(json, "max_ns", latency->max_ns);
		json__close(json, '}');
	}
	json__close(json, ']');
}

static void add_to_summary(const void *context, struct json *json)
{
	const struct model *model = context;

	if (model->traced_ns) {
		json__unsigned(json, "traced_ns", model->traced_ns);
		json__unsigned(json, "covered_ns", model->covered_ns);
	}
	put_allocated(json, model);
	if (model->queues.count)
		put_queues(json, &model->queues);
}

void model__write_summary(struct model *model, struct writer *writer)
{
	writer__summary(writer, add_to_summary, model);
}
