#include "render/closing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "analysis/suspect_tables.h"
#include "render/stack_text.h"
#include "render/views.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/text.h"

#define TOP_HOLDERS 5

void show_status(const struct stream *stream, size_t processes, uint64_t elapsed_ns)
{
	const struct pool *largest = NULL;
	char line[256], bytes[BYTES_TEXT_SIZE];
	uint64_t total = 0;

	for_each_item(const struct pool, pool, &stream->pools)
		if (!largest || pool->sums.held.bytes > largest->sums.held.bytes)
			largest = pool;
	/* Pools nest, so only those of one type may be added up. */
	for_each_item(const struct pool, pool, &stream->pools)
		total += largest && pool->type == largest->type ? pool->sums.held.bytes : 0;
	snprintf(line, sizeof(line),
		 "%" PRIu64 " s, %zu probed, %" PRIu64 " events, %" PRIu64 " lost, %s live%s%s",
		 (uint64_t)(elapsed_ns / NS_PER_SECOND), processes, stream->events, stream->lost,
		 format_bytes(bytes, total), largest ? " in " : "",
		 largest ? largest->type->name : "");
	log_status(line);
}

static void print_pool(FILE *out, const struct pool *pool, bool shows_left)
{
	char device[DEVICE_NAME_SIZE], text[3][BYTES_TEXT_SIZE];
	char *type = harmless_text(pool->type->name);
	const struct tally live = sums__live(&pool->sums);

	fprintf(out, "%-7s  %-15s  %11s  %11" PRIu64 "  %11s  %11s",
		device_name(device, pool->device), type, format_bytes(text[0], live.bytes),
		tally__blocks(&live), format_bytes(text[1], pool->sums.peak.bytes),
		format_bytes(text[2], pool->sums.unknown.bytes));
	if (shows_left)
		fprintf(out, "  %12s", format_bytes(text[0], pool->sums.left.bytes));
	fputc('\n', out);
	free(type);
}

static void print_pools(FILE *out, const struct stream *stream)
{
	size_t count;
	const struct pool **pools = stream__sorted_pools(stream, &count);
	bool shows_left = false;

	for (size_t i = 0; i < count; i++)
		shows_left |= pools[i]->sums.left.samples > 0;
	if (count)
		fprintf(out, "\n%-7s  %-15s  %11s  %11s  %11s  %11s%s\n", "DEVICE", "TYPE", "LIVE",
			"LIVE BLOCKS", "PEAK", "UNKNOWN", shows_left ? "  LEFT AT EXIT" : "");
	for (size_t i = 0; i < count; i++)
		print_pool(out, pools[i], shows_left);
	free(pools);
}

static void print_holder(FILE *out, size_t rank, const struct origin *holder, bool whole_stack)
{
	const struct tally all = sums__never_freed(&holder->sums);
	char text[BYTES_TEXT_SIZE];

	fprintf(out, "  %zu. %s in %" PRIu64 " block%s, ", rank, format_bytes(text, all.bytes),
		tally__blocks(&all), tally__blocks(&all) == 1 ? "" : "s");
	print_untrusted(out, holder->pool->type->name);
	if (holder->pool->device == UNKNOWN_DEVICE)
		fputs(" on an unknown device", out);
	else if (holder->pool->device != NO_DEVICE)
		fprintf(out, " on device %d", holder->pool->device);
	if (all.variance > 0)
		fprintf(out, " (estimated, give or take %s)",
			format_bytes(text, margin_of_error(all.variance)));
	if (holder->sums.left.samples && holder->sums.left.samples < all.samples)
		fprintf(out, " (%s of it left at exit)",
			format_bytes(text, holder->sums.left.bytes));
	if (holder->sums.unknown.samples)
		fprintf(out, " (and %s unknown)", format_bytes(text, holder->sums.unknown.bytes));
	fputc('\n', out);
	stack__print(out, holder->stack, whole_stack);
	if (!holder->stack)
		fputs("      (no stack)\n", out);
}

static int compare_holders(const void *left, const void *right)
{
	const struct origin *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(sums__never_freed(&b->sums).bytes, sums__never_freed(&a->sums).bytes) ?:
		       ORDER(b->sums.unknown.bytes, a->sums.unknown.bytes);
}

static void print_holders(FILE *out, const struct stream *stream, bool whole_stacks)
{
	struct keyed holders = { 0 };

	origins__add_unfreed(&holders, &stream->departed);
	for_each_process(process, stream)
		origins__add_unfreed(&holders, &process->origins);
	keyed__sort(&holders, compare_holders);
	if (holders.count)
		fputs("\nAllocated while tracing and not freed, by stack:\n", out);
	for (size_t i = 0; i < holders.count && i < TOP_HOLDERS; i++)
		print_holder(out, i + 1, holders.items[i], whole_stacks);
	keyed__clear(&holders);
}

static void print_conclusion(FILE *out, const struct stream *stream,
			     const struct conclusion *conclusion, bool whole_stacks)
{
	struct view *view = text_view__new(out, stream, TOP_HOLDERS, whole_stacks);

	view__conclusion(view, result__name(conclusion->result), conclusion->text);
	if (conclusion->count && conclusion->suspects->matters)
		conclusion__show_suspects(conclusion, stream, view);
	view->finish(view);
	fputc('\n', out);
}

void show_closing_summary(FILE *out, const struct stream *stream,
			  const struct conclusion *conclusion, double coverage, bool whole_stacks)
{
	uint64_t lost = stream->lost - MIN(conclusion->pauses, stream->lost);

	print_conclusion(out, stream, conclusion, whole_stacks);
	fprintf(out, "%" PRIu64 " events, %" PRIu64 " lost", stream->events, lost);
	if (lost)
		fprintf(out, " (%.2f%%); the trace's \"lost\" lines give the causes",
			100.0 * (double)lost / (double)(lost + stream->events));
	fputc('\n', out);
	if (stream->short_stacks)
		fprintf(out,
			"Stacks cut short or missing: %" PRIu64 ". Their blocks are counted.\n",
			stream->short_stacks);
	if (stream->is_sampled)
		fputs("Sampled: bytes and blocks are estimates.\n", out);
	if (coverage < 1)
		fprintf(out,
			"To stay within --max-overhead, the busiest probes ran %.1f%% of the time.\n",
			100 * coverage);
	if (conclusion->cost > 0)
		fprintf(out,
			"The probes added about %.1f%% to the CPU time of the process that they cost most.\n",
			100 * conclusion->cost);
	print_pools(out, stream);
	/* Where nothing can be said, the largest holdings are the best there is to show. */
	if (conclusion->result == RESULT_INCONCLUSIVE &&
	    !(conclusion->count && conclusion->suspects->matters))
		print_holders(out, stream, whole_stacks);
}
