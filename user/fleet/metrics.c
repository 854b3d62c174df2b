#include "fleet/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/device.h"
#include "model/telling.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define MAX_FUNCTION_LENGTH 120

struct family {
	const char *name, *type, *help;
};

struct ranked_site {
	const struct census_pool *pool;
	const struct census_site *site;
	int64_t growth;
};

/* A process, with what several families need of it. */
struct row {
	const struct census_process *process;
	char *labels;
	struct ranked_site top[TOP_STACKS];
	size_t top_count;
};

struct sheet {
	FILE *out;
	struct row *rows; /* ended by one without a process */
	size_t probed_count;
	const char *name; /* of the family being written */
};

static const struct family pool_families[FIGURE_COUNT] = {
	[FIGURE_LIVE] = { "live_bytes", "gauge",
			  "Bytes allocated since the attach and not freed. Types nest: never add "
			  "them up." },
	[FIGURE_PEAK] = { "peak_bytes", "gauge", "Highest memscope_live_bytes since the attach." },
	[FIGURE_DOUBTED] = { "unknown_bytes_total", "counter",
			     "Bytes taken out of memscope_live_bytes because their frees may have "
			     "gone unseen." },
	[FIGURE_FAILURES] = { "allocation_failures_total", "counter", "Allocations that failed." },
	[FIGURE_ALLOCATED] = { "pool_allocated_bytes", "gauge",
			       "Bytes in use in a framework's pool. With basis=trace, only those seen by the probes." },
	[FIGURE_RESERVED] = { "pool_reserved_bytes", "gauge",
			      "Bytes that a framework's pool has taken from the driver." },
	[FIGURE_DRIVER] = { "driver_bytes", "gauge",
			    "Bytes that the driver's own books give the process." },
	[FIGURE_UNEXPLAINED] = { "unexplained_bytes", "gauge",
				 "Growth in the driver's books that no traced block accounts for." },
	[FIGURE_DEVICE_TOTAL] = { "device_capacity_bytes", "gauge",
				  "The device's memory, once the process has asked for that." },
};

static const char *const shed_names[SHED_COUNT] = { "stack", "series", "process", "everything" };

static void begin_family(struct sheet *sheet, const struct family *family)
{
	sheet->name = family->name;
	fprintf(sheet->out, "# HELP memscope_%s %s\n# TYPE memscope_%s %s\n", family->name,
		family->help, family->name, family->type);
}

/* Prometheus refuses a whole scrape for one byte that is not UTF-8. An empty label is no label. */
static void put_label(FILE *out, const char *key, const char *value)
{
	char *text;
	size_t size;
	FILE *safe;

	if (!*value)
		return;
	safe = xmemstream(&text, &size);
	print_untrusted(safe, value);
	fclose(safe);
	fprintf(out, ",%s=\"", key);
	for (const char *c = text; *c; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
	}
	fputc('"', out);
	free(text);
}

static void begin_series(const struct sheet *sheet, const struct row *row, const char *suffix)
{
	fprintf(sheet->out, "memscope_%s%s{%s", sheet->name, suffix, row->labels);
}

static void begin_pool_series(const struct sheet *sheet, const struct row *row, const char *type,
			      int device)
{
	char name[DEVICE_NAME_SIZE];

	begin_series(sheet, row, "");
	fprintf(sheet->out, ",device=\"%s\"", device_name(name, device));
	put_label(sheet->out, "type", type);
}

static bool outranks(const struct ranked_site *a, const struct ranked_site *b)
{
	if (a->growth != b->growth)
		return a->growth > b->growth;
	return a->site->live_bytes > b->site->live_bytes;
}

static void rank_pool(struct row *row, struct census_pool *pool)
{
	const struct census_site *site;
	size_t cursor = 0;

	while ((site = census_pool__next_site(pool, &cursor))) {
		struct ranked_site next = { pool, site,
					    (int64_t)(site->live_bytes - site->marks[1]) };
		size_t at = row->top_count;

		if (!site->stack || !site->live_bytes)
			continue;
		row->top_count += at < TOP_STACKS;
		for (; at && outranks(&next, &row->top[at - 1]); at--)
			if (at < TOP_STACKS)
				row->top[at] = row->top[at - 1];
		if (at < TOP_STACKS)
			row->top[at] = next;
	}
}

static void fill_row(struct row *row, const struct census_process *process)
{
	size_t size;
	FILE *labels = xmemstream(&row->labels, &size);

	row->process = process;
	fprintf(labels, "pid=\"%d\"", process->pid);
	put_label(labels, "comm", process->comm);
	put_label(labels, "container_id", process->container_id);
	put_label(labels, "pod_uid", process->pod_uid);
	fclose(labels);
	for (size_t i = 0; i < process->pool_count; i++)
		rank_pool(row, process->pools[i]);
}

static void write_figure(struct sheet *sheet, enum figure figure)
{
	begin_family(sheet, &pool_families[figure]);
	for (const struct row *row = sheet->rows; row->process; row++) {
		for (size_t i = 0; i < row->process->pool_count; i++) {
			const struct census_pool *pool = row->process->pools[i];

			if (!(pool->known & 1U << figure))
				continue;
			begin_pool_series(sheet, row, pool->type, pool->device);
			/* On both, so that one can be subtracted from the other. */
			if (figure == FIGURE_ALLOCATED || figure == FIGURE_RESERVED)
				put_label(sheet->out, "basis",
					  pool->is_own_count ? "allocator" : "trace");
			fprintf(sheet->out, "} %" PRId64 "\n", pool->figures[figure]);
		}
	}
}

static void put_stack_labels(FILE *out, const struct census_site *site)
{
	const struct frame *frame = stack__telling_frame(site->stack);
	char name[MAX_FUNCTION_LENGTH + 1] = "";

	if (frame && frame->function)
		snprintf(name, sizeof(name), "%s", frame->function);
	else if (frame)
		snprintf(name, sizeof(name), "%s+0x%" PRIx64, basename(frame->module ?: "?"),
			 frame->offset);
	fprintf(out, ",stack=\"%016" PRIx64 "\"", site->fingerprint);
	put_label(out, "function", name);
}

static void write_stacks(struct sheet *sheet, const struct family *family, bool as_growth)
{
	begin_family(sheet, family);
	for (const struct row *row = sheet->rows; row->process; row++) {
		for (const struct ranked_site *at = row->top; at < row->top + row->top_count;
		     at++) {
			begin_pool_series(sheet, row, at->pool->type, at->pool->device);
			put_stack_labels(sheet->out, at->site);
			fprintf(sheet->out, "} %" PRId64 "\n",
				as_growth ? at->growth : (int64_t)at->site->live_bytes);
		}
	}
}

static void begin_stage_series(const struct sheet *sheet, const struct row *row, const char *suffix,
			       const struct census_stage *stage)
{
	begin_series(sheet, row, suffix);
	put_label(sheet->out, "stage", stage->name);
}

static void write_stage(const struct sheet *sheet, const struct row *row,
			const struct census_stage *stage)
{
	uint64_t bound = FIRST_LATENCY_BOUND_NS, count = 0;

	for (size_t i = 0; i < STAGE_BUCKETS; i++, bound *= 10) {
		count += stage->buckets[i];
		begin_stage_series(sheet, row, "_bucket", stage);
		fprintf(sheet->out, ",le=\"%g\"} %" PRIu64 "\n", (double)bound / NS_PER_SECOND,
			count);
	}
	begin_stage_series(sheet, row, "_bucket", stage);
	fprintf(sheet->out, ",le=\"+Inf\"} %" PRIu64 "\n", stage->count);
	begin_stage_series(sheet, row, "_sum", stage);
	fprintf(sheet->out, "} %.9f\n", (double)stage->total_ns / NS_PER_SECOND);
	begin_stage_series(sheet, row, "_count", stage);
	fprintf(sheet->out, "} %" PRIu64 "\n", stage->count);
}

static void write_allocated(struct sheet *sheet, const struct family *family, bool as_bytes)
{
	begin_family(sheet, family);
	for (const struct row *row = sheet->rows; row->process; row++) {
		for (int i = 0; i < KEYSPACE_COUNT; i++) {
			const struct amount *amount = &row->process->stats.allocated[i];

			if (!amount->blocks)
				continue;
			begin_series(sheet, row, "");
			fprintf(sheet->out, ",allocator=\"%s\"} %" PRIu64 "\n", keyspace__name(i),
				as_bytes ? amount->bytes : amount->blocks);
		}
	}
}

/* @offset is that of a count in struct census_process. */
static void write_counter(struct sheet *sheet, const char *name, const char *help, size_t offset,
			  double unit)
{
	begin_family(sheet, &(struct family){ name, "counter", help });
	for (const struct row *row = sheet->rows; row->process; row++) {
		const uint64_t *count = (const void *)((const char *)row->process + offset);

		begin_series(sheet, row, "");
		fprintf(sheet->out, "} %.15g\n", (double)*count / unit);
	}
}

static void write_counters(struct sheet *sheet)
{
	write_allocated(sheet,
			&(struct family){ "allocations_total", "counter",
					  "Allocations while the probes were on; not sampled." },
			false);
	write_allocated(
		sheet,
		&(struct family){ "allocated_bytes_total", "counter", "Their bytes; not sampled." },
		true);
	write_counter(sheet, "ooms_total", "Allocations refused for lack of memory.",
		      offsetof(struct census_process, ooms), 1);
	write_counter(sheet, "traced_seconds_total", "Time under the overhead budget.",
		      offsetof(struct census_process, stats.traced_ns), NS_PER_SECOND);
	write_counter(sheet, "covered_seconds_total", "The part of it with every probe on.",
		      offsetof(struct census_process, stats.covered_ns), NS_PER_SECOND);
	write_counter(sheet, "overhead_seconds_total", "Estimated CPU time that the probes took.",
		      offsetof(struct census_process, stats.overhead_ns), NS_PER_SECOND);
}

static void write_processes(struct sheet *sheet)
{
	for (int figure = 0; figure < FIGURE_COUNT; figure++)
		write_figure(sheet, figure);
	write_stacks(sheet,
		     &(struct family){ "stack_live_bytes", "gauge",
				       "Live bytes of each process's fastest-growing stacks." },
		     false);
	write_stacks(sheet,
		     &(struct family){ "stack_growth_bytes", "gauge",
				       "What those stacks gained in the last 10 to 20 minutes." },
		     true);
	write_counters(sheet);
	begin_family(sheet, &(struct family){ "queue_latency_seconds", "histogram",
					      "Time taken by each stage of the data queues." });
	for (const struct row *row = sheet->rows; row->process; row++)
		for (size_t i = 0; i < row->process->stage_count; i++)
			write_stage(sheet, row, &row->process->stages[i]);
}

static void write_scalar(struct sheet *sheet, const char *name, const char *help, double value)
{
	const char *suffix = strrchr(name, '_');

	begin_family(sheet, &(struct family){ name, strcmp(suffix, "_total") ? "gauge" : "counter",
					      help });
	fprintf(sheet->out, "memscope_%s %.15g\n", name, value);
}

static void write_recorder(struct sheet *sheet, const struct recorder_figures *recorder)
{
	write_scalar(sheet, "recorder_up", "1 while the recording is being written.",
		     recorder->is_recording);
	write_scalar(sheet, "recorder_disk_bytes", "Size of the recording's files.",
		     (double)recorder->disk_bytes);
	write_scalar(sheet, "recorder_gaps_total", "Times that the disk was full, failed or slow.",
		     (double)recorder->gaps);
	write_scalar(sheet, "recorder_saves_total", "Times that history was set aside for an OOM.",
		     (double)recorder->saves);
}

static void write_agent(struct sheet *sheet, const struct census *census,
			const struct agent_figures *agent)
{
	write_scalar(sheet, "node_ooms_total", "OOMs of all processes, ended ones included.",
		     (double)census->ooms);
	begin_family(sheet, &(struct family){ "agent_info", "gauge", "The agent's version." });
	fputs("memscope_agent_info{version=\"" MEMSCOPE_VERSION "\"} 1\n", sheet->out);
	write_scalar(sheet, "agent_sample_bytes", "Smaller blocks are sampled; 1 is exact.",
		     (double)(agent->sample_bytes ?: 1));
	write_scalar(sheet, "agent_processes", "Processes with probes.",
		     (double)sheet->probed_count);
	write_scalar(sheet, "agent_events_total", "Events read.", (double)census->events);
	begin_family(sheet, &(struct family){ "agent_lost_total", "counter", "Events lost." });
	for (size_t i = 0; i < census->loss_count; i++)
		fprintf(sheet->out, "memscope_%s{cause=\"%s\"} %" PRIu64 "\n", sheet->name,
			census->losses[i].cause, census->losses[i].count);
	begin_family(sheet, &(struct family){ "agent_shed_total", "counter",
					      "What was given up to bound memory and series." });
	for (size_t i = 0; i < SHED_COUNT; i++)
		fprintf(sheet->out, "memscope_%s{what=\"%s\"} %" PRIu64 "\n", sheet->name,
			shed_names[i], census->shed[i]);
	write_scalar(sheet, "agent_cpu_seconds_total", "CPU time used by the agent.",
		     (double)agent->cpu_ns / NS_PER_SECOND);
	write_scalar(sheet, "agent_resident_bytes", "The agent's resident memory.",
		     (double)agent->rss);
	write_scalar(sheet, "agent_max_resident_bytes", "Its cap.", (double)agent->max_memory);
	if (agent->recorder)
		write_recorder(sheet, agent->recorder);
}

void metrics__write(FILE *out, const struct census *census, const struct agent_figures *agent)
{
	struct sheet sheet = { out, xcalloc(census->processes.count + 1, sizeof(*sheet.rows)), 0,
			       NULL };
	const struct census_process *process;
	size_t cursor = 0;

	for (struct row *row = sheet.rows; (process = table__next(&census->processes, &cursor));
	     row++) {
		fill_row(row, process);
		sheet.probed_count += process->has_probes;
	}
	write_processes(&sheet);
	write_agent(&sheet, census, agent);
	for (const struct row *row = sheet.rows; row->process; row++)
		free(row->labels);
	free(sheet.rows);
}
