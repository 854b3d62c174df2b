#include "agent/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "agent/labels.h"
#include "util/clock.h"
#include "util/mem.h"

struct family {
	const char *name, *type, *help;
};

/* A process, with what several families need of it. */
struct row {
	const struct node_process *process;
	char *labels;
	struct digest digest;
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
			     "Bytes whose frees may have gone unseen, in a pause or a loss." },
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
				  "The device's memory, where that is known." },
	[FIGURE_DEVICE] = { "device_bytes", "gauge",
			    "All that the process has on the device, from before the attach too." },
	[FIGURE_DEVICE_USED] = { "device_used_bytes", "gauge",
				 "What all processes have on the device." },
	[FIGURE_RESIDENT] = { "resident_bytes", "gauge", "The process's resident host memory." },
	[FIGURE_CGROUP_USED] = { "cgroup_used_bytes", "gauge",
				 "What counts against its cgroup's limit, and cannot be reclaimed." },
	[FIGURE_CGROUP_LIMIT] = { "cgroup_limit_bytes", "gauge", "That limit." },
};

static const struct family digest_families[DIGEST_LIST_COUNT] = {
	[DIGEST_STACK_LIVE] = { "stack_live_bytes", "gauge",
				"Live bytes of each process's fastest-growing stacks." },
	[DIGEST_STACK_GROWTH] = { "stack_growth_bytes", "gauge",
				  "What those stacks gained in the last 10 to 20 minutes." },
	[DIGEST_CONCLUSION] = { "conclusion", "gauge",
				"1 for the result that a report would give." },
	[DIGEST_LEAKS] = { "leak_bytes_per_second", "gauge",
			   "The rate of each suspect whose verdict is leak." },
	[DIGEST_SUSPECTS] = { "suspect_bytes", "gauge",
			      "What each of the worst suspects holds, with its verdict." },
	[DIGEST_RETAINED] = { "retained_bytes", "gauge",
			      "What each of the largest holders had at the last inspection." },
};

static const char *const shed_names[SHED_COUNT] = { "stack", "series", "inspection", "process",
						    "everything" };

static void begin_family(struct sheet *sheet, const struct family *family)
{
	sheet->name = family->name;
	fprintf(sheet->out, "# HELP memscope_%s %s\n# TYPE memscope_%s %s\n", family->name,
		family->help, family->name, family->type);
}

static void begin_series(const struct sheet *sheet, const struct row *row, const char *suffix)
{
	fprintf(sheet->out, "memscope_%s%s{%s", sheet->name, suffix, row->labels);
}

static void fill_row(struct row *row, const struct node *node, const struct node_process *known)
{
	const struct process *process = known->process;
	size_t size;
	FILE *labels = xmemstream(&row->labels, &size);

	row->process = known;
	fprintf(labels, "pid=\"%d\"", process->pid);
	put_label(labels, "comm", process->comm);
	put_label(labels, "container_id", process->container_id);
	put_label(labels, "pod_uid", process->pod_uid);
	fclose(labels);
	digest__make(&row->digest, node, process);
}

static void write_figure(struct sheet *sheet, enum figure figure)
{
	begin_family(sheet, &pool_families[figure]);
	for (const struct row *row = sheet->rows; row->process; row++) {
		for (size_t i = 0; i < row->process->pool_count; i++) {
			const struct node_pool *pool = &row->process->pools[i];

			if (!node_pool__has(pool, figure))
				continue;
			begin_series(sheet, row, "");
			if (figure < FIGURE_RESIDENT)
				put_memory_labels(sheet->out, pool->type ? pool->type->name : NULL,
						  pool->device);
			/* On both, so that one can be subtracted from the other. */
			if (figure == FIGURE_ALLOCATED || figure == FIGURE_RESERVED)
				put_label(sheet->out, "basis",
					  pool->is_own_count ? "allocator" : "trace");
			fprintf(sheet->out, "} %" PRId64 "\n", pool->figures[figure]);
		}
	}
}

static void write_digests(struct sheet *sheet, enum digest_list list)
{
	begin_family(sheet, &digest_families[list]);
	for (const struct row *row = sheet->rows; row->process; row++) {
		for (size_t i = 0; i < row->digest.counts[list]; i++) {
			const struct digest_series *series = &row->digest.series[list][i];

			begin_series(sheet, row, "");
			fprintf(sheet->out, "%s} %.0f\n", series->labels, series->value);
		}
	}
}

static void write_attention(struct sheet *sheet)
{
	begin_family(sheet,
		     &(struct family){ "attention", "gauge",
				       "1 while the process grows, and so is inspected often." });
	for (const struct row *row = sheet->rows; row->process; row++) {
		begin_series(sheet, row, "");
		fprintf(sheet->out, "} %d\n", row->process->is_growing);
	}
}

static void begin_stage_series(const struct sheet *sheet, const struct row *row, const char *suffix,
			       const struct node_stage *stage)
{
	begin_series(sheet, row, suffix);
	put_label(sheet->out, "stage", stage->name);
}

static void write_stage(const struct sheet *sheet, const struct row *row,
			const struct node_stage *stage)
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

/* @offset is that of a count in struct node_process. */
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
		      offsetof(struct node_process, ooms), 1);
	write_counter(sheet, "inspections_total", "Times that its memory was inspected.",
		      offsetof(struct node_process, inspections), 1);
	write_counter(sheet, "traced_seconds_total", "Time under the overhead budget.",
		      offsetof(struct node_process, stats.traced_ns), NS_PER_SECOND);
	write_counter(sheet, "covered_seconds_total", "The part of it with every probe on.",
		      offsetof(struct node_process, stats.covered_ns), NS_PER_SECOND);
	write_counter(sheet, "overhead_seconds_total", "Estimated CPU time that the probes took.",
		      offsetof(struct node_process, stats.overhead_ns), NS_PER_SECOND);
}

static void write_processes(struct sheet *sheet)
{
	for (int figure = 0; figure < FIGURE_COUNT; figure++)
		write_figure(sheet, figure);
	for (int list = 0; list < DIGEST_LIST_COUNT; list++)
		write_digests(sheet, list);
	write_attention(sheet);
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

static void write_agent(struct sheet *sheet, const struct node *node,
			const struct agent_figures *agent)
{
	write_scalar(sheet, "node_ooms_total", "OOMs of all processes, ended ones included.",
		     (double)node->ooms);
	begin_family(sheet, &(struct family){ "agent_info", "gauge", "The agent's version." });
	fputs("memscope_agent_info{version=\"" MEMSCOPE_VERSION "\"} 1\n", sheet->out);
	write_scalar(sheet, "agent_sample_bytes", "Smaller blocks are sampled; 1 is exact.",
		     (double)(agent->sample_bytes ?: 1));
	write_scalar(sheet, "agent_processes", "Processes with probes.",
		     (double)sheet->probed_count);
	write_scalar(sheet, "agent_events_total", "Events read.", (double)node->events);
	begin_family(sheet, &(struct family){ "agent_lost_total", "counter", "Events lost." });
	for (size_t i = 0; i < node->loss_count; i++)
		fprintf(sheet->out, "memscope_%s{cause=\"%s\"} %" PRIu64 "\n", sheet->name,
			node->losses[i].cause, node->losses[i].count);
	begin_family(sheet, &(struct family){ "agent_shed_total", "counter",
					      "What was given up to bound memory and series." });
	for (size_t i = 0; i < SHED_COUNT; i++)
		fprintf(sheet->out, "memscope_%s{what=\"%s\"} %" PRIu64 "\n", sheet->name,
			shed_names[i], node->shed[i]);
	write_scalar(sheet, "agent_cpu_seconds_total", "CPU time used by the agent.",
		     (double)agent->cpu_ns / NS_PER_SECOND);
	write_scalar(sheet, "agent_resident_bytes", "The agent's resident memory.",
		     (double)agent->rss);
	write_scalar(sheet, "agent_max_resident_bytes", "Its cap.", (double)agent->max_memory);
	if (agent->recorder)
		write_recorder(sheet, agent->recorder);
}

void metrics__write(FILE *out, const struct node *node, const struct agent_figures *agent)
{
	struct sheet sheet = { out, xcalloc(node->processes.count + 1, sizeof(*sheet.rows)), 0,
			       NULL };
	const struct node_process *process;
	size_t cursor = 0;

	for (struct row *row = sheet.rows; (process = table__next(&node->processes, &cursor));
	     row++) {
		fill_row(row, node, process);
		sheet.probed_count += process->has_probes;
	}
	write_processes(&sheet);
	write_agent(&sheet, node, agent);
	for (struct row *row = sheet.rows; row->process; row++) {
		free(row->labels);
		digest__clear(&row->digest);
	}
	free(sheet.rows);
}
