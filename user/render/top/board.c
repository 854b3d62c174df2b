#include "render/top/board.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/holders.h"
#include "analysis/totals.h"
#include "render/stack_text.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/text.h"

/* A trend fills its height only once the figure has moved by this part of itself. Otherwise a few
 * pages would look like a cliff.
 */
#define TREND_SENSITIVITY 50
/* A board is made every second on the capture's thread, and a row's text is long. */
#define MAX_SUSPECT_ROWS 500
#define MAX_HOLDER_ROWS 1000

static void draw_trend(uint8_t trend[TREND_POINTS], const struct course *course)
{
	uint64_t low = UINT64_MAX, high = 0, range;

	for (size_t i = 0; i < course->count; i++) {
		low = MIN(low, course->points[i].bytes);
		high = MAX(high, course->points[i].bytes);
	}
	range = MAX(high - low, high / TREND_SENSITIVITY + 1);
	for (size_t i = 0; i < TREND_POINTS; i++) {
		uint64_t bytes = course->points[i * (course->count - 1) / (TREND_POINTS - 1)].bytes;

		trend[i] = (uint8_t)((double)(bytes - low) / (double)range * (TREND_LEVELS - 1));
	}
}

static double per_second(double bytes, uint64_t duration_ns)
{
	return duration_ns ? bytes * NS_PER_SECOND / (double)duration_ns : 0;
}

static int compare_totals(const void *left, const void *right)
{
	const struct board_total *a = left, *b = right;

	return ORDER(b->change, a->change) ?: ORDER(b->bytes, a->bytes) ?: ORDER(a->pid, b->pid);
}

static void add_totals(struct board *board, const struct totals *all)
{
	const struct total *const *totals = totals__all(all, &board->total_count);

	board->totals = xcalloc(board->total_count, sizeof(*board->totals));
	for (size_t i = 0; i < board->total_count; i++) {
		const struct total *total = totals[i];
		int64_t change = course__change(&total->course);
		bool has_part = change > 0 && total->part_count &&
				course__change(&total->parts[0]->course) > 0;

		board->totals[i] = (struct board_total){
			total->process->pid,
			harmless_text(total->process->comm ?: ""),
			total->device,
			course__last(&total->course),
			total->limit,
			change,
			per_second((double)change, course__duration_ns(&total->course)),
			.part = has_part ? harmless_text(total->parts[0]->name) : NULL,
		};
		draw_trend(board->totals[i].trend, &total->course);
	}
	qsort(board->totals, board->total_count, sizeof(*board->totals), compare_totals);
}

static void add_row(struct board *board, struct board_row row)
{
	board->rows = array_grow(board->rows, board->row_count, sizeof(row));
	row.rank = board->row_count;
	board->rows[board->row_count++] = row;
}

static void print_field(FILE *out, const char *name, const char *text)
{
	if (!text || !*text)
		return;
	fprintf(out, "%s: ", name);
	print_untrusted(out, text);
	fputc('\n', out);
}

static void print_amount(FILE *out, uint64_t bytes, uint64_t blocks, const char *type, int device)
{
	char text[BYTES_TEXT_SIZE], name[DEVICE_NAME_SIZE];

	fprintf(out, "Now: %s", format_bytes(text, bytes));
	if (blocks)
		fprintf(out, " in %" PRIu64 " block%s", blocks, blocks == 1 ? "" : "s");
	fputs(type ? " of " : "", out);
	print_untrusted(out, type ?: "");
	fprintf(out, " on %s%s\n", device == NO_DEVICE ? "the " : "device ",
		device_name(name, device));
}

static char *suspect_title(const struct suspect *suspect)
{
	const struct frame *caller = suspect->caller;
	char *title, *name = caller ? frame__name(caller) : NULL;
	size_t size;
	FILE *out = xmemstream(&title, &size);

	print_untrusted(out, suspect->held_by ?: name ?: suspect->what ?: "");
	if (caller && caller->file && caller->line) {
		fputs("  ", out);
		print_untrusted(out, basename(caller->file));
		fprintf(out, ":%" PRIu32, caller->line);
	}
	fclose(out);
	free(name);
	return title;
}

static char *suspect_details(const struct suspect *suspect)
{
	char *details;
	size_t size;
	FILE *out = xmemstream(&details, &size);

	print_field(out, "Verdict", verdict__name(suspect->verdict));
	print_field(out, "What", suspect->what);
	print_amount(out, suspect->bytes, suspect->blocks, suspect->type, suspect->device);
	print_field(out, "Held by", suspect->held_by);
	print_field(out, "Owner", suspect->owner);
	fputs(suspect->pid_count ? "In process:" : "", out);
	for (size_t i = 0; i < suspect->pid_count; i++)
		fprintf(out, " %d%s", suspect->pids[i], i + 1 < suspect->pid_count ? "," : "\n");
	print_field(out, "Why", suspect->evidence);
	print_field(out, "Next", suspect->advice);
	if (suspect->stack) {
		fputs("\nAllocated by:\n", out);
		stack__print(out, suspect->stack, false);
		fputs("\nEvery frame, innermost first:\n", out);
		stack__print(out, suspect->stack, true);
	}
	fclose(out);
	return details;
}

static void add_suspects(struct board *board, const struct conclusion *conclusion)
{
	for (size_t i = 0; i < conclusion->count && i < MAX_SUSPECT_ROWS; i++) {
		const struct suspect *suspect = &conclusion->suspects[i];

		add_row(board,
			(struct board_row){
				verdict__name(suspect->verdict), suspect->verdict == VERDICT_LEAK,
				.pid = suspect->pid_count ? suspect->pids[0] : 0,
				.device = suspect->device, .bytes = suspect->bytes,
				.grown_bytes = suspect->grown_bytes,
				.bytes_per_second =
					suspect->is_growing ? suspect->bytes_per_second : 0,
				.title = suspect_title(suspect),
				.details = suspect_details(suspect) });
	}
}

static bool is_suspected(const struct conclusion *conclusion, const struct holder *holder,
			 pid_t pid)
{
	for (size_t i = 0; i < conclusion->count && i < MAX_SUSPECT_ROWS; i++) {
		const struct suspect *suspect = &conclusion->suspects[i];

		if (!suspect->held_by || strcmp(suspect->held_by, holder->path) != 0 ||
		    strcmp(suspect->type ?: "", holder->type->name) != 0)
			continue;
		for (size_t k = 0; k < suspect->pid_count; k++)
			if (suspect->pids[k] == pid)
				return true;
	}
	return false;
}

static char *holder_details(const struct holder *holder, size_t last, pid_t pid)
{
	char *details;
	size_t size;
	FILE *out = xmemstream(&details, &size);

	print_amount(out, holder->bytes[last], holder->blocks[last], holder->type->name,
		     holder->device);
	print_field(out, "Held by", holder->path);
	fprintf(out, "In process: %d\n", pid);
	print_field(out, "Type", holder->dtype ?: holder->types);
	print_field(out, "Shape", holder->shape);
	print_field(out, "Label", holder->label);
	print_field(out, "Saved by", holder->saved_by);
	print_field(out, "Waits for gc, in a cycle of", holder->cycle);
	fclose(out);
	return details;
}

struct candidate {
	const struct process_holders *of;
	const struct holder *holder;
	pid_t pid;
	uint64_t bytes;
};

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return ORDER(b->bytes, a->bytes)     ?:
		       ORDER(a->pid, b->pid) ?:
					       strcmp(a->holder->path, b->holder->path);
}

static void add_holder(struct board *board, const struct candidate *candidate)
{
	const struct process_holders *of = candidate->of;
	const struct holder *holder = candidate->holder;
	uint64_t grown = candidate->bytes - MIN(holder->bytes[0], candidate->bytes);
	size_t last = of->count - 1;

	add_row(board,
		(struct board_row){ .pid = candidate->pid,
				    .device = holder->device,
				    .bytes = candidate->bytes,
				    .grown_bytes = grown,
				    .bytes_per_second = per_second(
					    (double)grown, of->read_ns[last] - of->read_ns[0]),
				    .title = harmless_text(holder->path),
				    .details = holder_details(holder, last, candidate->pid) });
}

static void add_holders(struct board *board, const struct holders *holders,
			const struct conclusion *conclusion)
{
	struct candidate *all = NULL;
	size_t count = 0;

	for_each_process(process, holders->stream) {
		const struct process_holders *of = holders__of(holders, process);

		for_each_item(const struct holder, holder, &of->holders) {
			if (!of->count || !holder->blocks[of->count - 1])
				continue;
			all = array_grow(all, count, sizeof(*all));
			all[count++] = (struct candidate){ of, holder, process->pid,
							   holder->bytes[of->count - 1] };
		}
	}
	if (count)
		qsort(all, count, sizeof(*all), compare_candidates);
	for (size_t i = 0; i < count && i < MAX_HOLDER_ROWS; i++)
		if (!is_suspected(conclusion, all[i].holder, all[i].pid))
			add_holder(board, &all[i]);
	free(all);
}

struct board *board__new(const struct stream *stream, struct suspects *suspects, const char *cost)
{
	const struct conclusion *conclusion = suspects__conclude(suspects, NULL);
	uint64_t seconds = (stream->now_ns - stream->start_ns) / NS_PER_SECOND;
	struct board *board = xcalloc(1, sizeof(*board));

	board->status = xasprintf("%" PRIu64 ":%02" PRIu64 ", %" PRIu64 " lost%s%s", seconds / 60,
				  seconds % 60, stream->lost, cost ? ", " : "", cost ?: "");
	board->result = conclusion->result;
	board->conclusion = harmless_text(conclusion->text ?: "");
	add_totals(board, suspects__totals(suspects));
	add_suspects(board, conclusion);
	add_holders(board, suspects__holders(suspects), conclusion);
	return board;
}

void board__free(struct board *board)
{
	if (!board)
		return;
	for (size_t i = 0; i < board->total_count; i++) {
		free(board->totals[i].comm);
		free(board->totals[i].part);
	}
	for (size_t i = 0; i < board->row_count; i++) {
		free(board->rows[i].title);
		free(board->rows[i].details);
	}
	free(board->totals);
	free(board->rows);
	free(board->status);
	free(board->conclusion);
	free(board);
}
