#include "formats/terminal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "formats/frames.h"
#include "model/device.h"
#include "model/telling.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define TOP_HOLDERS 5
#define FRAMES_SHOWN 6
#define NAME_WIDTH 100

const char *format_bytes(char text[BYTES_TEXT_SIZE], uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;
	snprintf(text, BYTES_TEXT_SIZE, "%.*f %s", unit ? 2 : 0, value, units[unit]);
	return text;
}

char *harmless_text(const char *text)
{
	char *shown;
	size_t size;
	FILE *stream = xmemstream(&shown, &size);

	print_untrusted(stream, text);
	fclose(stream);
	return shown;
}

static int device_of(const struct pool_total *pool)
{
	return memory_device(pool->device, pool->type, NULL);
}

void terminal__status(const struct model *model, size_t processes, uint64_t elapsed_ns)
{
	const struct pool_total *largest = model->pool_count ? model->pools[0] : NULL;
	char line[256], bytes[BYTES_TEXT_SIZE];
	uint64_t total = 0;

	/* Pools nest, so only those of one type may be added up. */
	for (size_t i = 1; i < model->pool_count; i++)
		if (model->pools[i]->current_bytes > largest->current_bytes)
			largest = model->pools[i];
	for (size_t i = 0; i < model->pool_count; i++)
		if (!strcmp(model->pools[i]->type, largest->type))
			total += model->pools[i]->current_bytes;
	snprintf(line, sizeof(line),
		 "%" PRIu64 " s, %zu probed, %" PRIu64 " events, %" PRIu64 " lost, %s live%s%s",
		 (uint64_t)(elapsed_ns / NS_PER_SECOND), processes, model->events, model->lost,
		 format_bytes(bytes, total), largest ? " in " : "", largest ? largest->type : "");
	log_status(line);
}

static void print_pools(FILE *out, const struct model *model)
{
	fprintf(out, "\n%-7s  %-15s  %11s  %11s  %11s  %11s\n", "DEVICE", "TYPE", "LIVE",
		"LIVE BLOCKS", "PEAK", "UNKNOWN");
	for (size_t i = 0; i < model->pool_count; i++) {
		const struct pool_total *pool = model->pools[i];
		char text[4][BYTES_TEXT_SIZE], *type = harmless_text(pool->type);

		fprintf(out, "%-7s  %-15s  %11s  %11" PRIu64 "  %11s  %11s\n",
			device_name(text[0], device_of(pool)), type,
			format_bytes(text[1], pool->live.bytes), pool->live.blocks,
			format_bytes(text[2], pool->peak_bytes),
			format_bytes(text[3], pool->unknown.bytes));
		free(type);
	}
}

static void print_frame(FILE *out, const char *prefix, const struct frame *frame)
{
	fprintf(out, "      %s", prefix);
	if (frame->function) {
		/* A template's name can fill a screen; the trace has it whole. */
		char name[NAME_WIDTH + 1];

		snprintf(name, sizeof(name), "%s", frame->function);
		print_untrusted(out, name);
		fputs(strlen(frame->function) > NAME_WIDTH ? "...  " : "  ", out);
	}
	if (frame->file && frame->line) {
		print_untrusted(out, frame->file);
		fprintf(out, ":%" PRIu32 "\n", frame->line);
	} else if (!frame->offset) {
		print_untrusted(out, frame->file ?: "?");
		fputc('\n', out);
	} else {
		print_untrusted(out, frame->module ? basename(frame->module) : "?");
		fprintf(out, "+0x%" PRIx64 "\n", frame->offset);
	}
}

/* Leads with the line that the reader can change, then its callers, and names where it led. */
static void print_python_frames(FILE *out, const struct stack *stack)
{
	uint32_t first = stack__own_python_frame(stack);

	for (uint32_t i = first; i < stack->python_count && i < first + FRAMES_SHOWN - 1; i++)
		print_frame(out, "", stack->python[i]);
	if (first)
		print_frame(out, "by way of ", stack->python[0]);
}

static void print_merged_frames(FILE *out, const struct stack *stack)
{
	uint32_t count, *order = call_order(stack, &count);

	for (uint32_t i = 0; i < count; i++)
		print_frame(out, "", frame_at(stack, order[i]));
	free(order);
}

void terminal__stack(FILE *out, const struct stack *stack, bool whole)
{
	uint32_t first;

	if (whole) {
		print_merged_frames(out, stack);
		return;
	}
	if (stack->python_count) {
		print_python_frames(out, stack);
		return;
	}
	first = stack__allocator_entry(stack);
	for (uint32_t i = first; i < stack->native_count && i < first + FRAMES_SHOWN; i++)
		print_frame(out, "", stack->native[i]);
}

static void print_holder(FILE *out, size_t rank, const struct holder *holder, bool whole_stack)
{
	char text[BYTES_TEXT_SIZE];

	fprintf(out, "  %zu. %s in %" PRIu64 " block%s, ", rank,
		format_bytes(text, holder->live.bytes), holder->live.blocks,
		holder->live.blocks == 1 ? "" : "s");
	print_untrusted(out, holder->pool->type);
	if (device_of(holder->pool) == UNKNOWN_DEVICE)
		fputs(" on an unknown device", out);
	else if (holder->pool->device != NO_DEVICE)
		fprintf(out, " on device %d", holder->pool->device);
	if (holder->live.variance > 0)
		fprintf(out, " (estimated, give or take %s)",
			format_bytes(text, amount__error(&holder->live)));
	if (holder->unknown.blocks)
		fprintf(out, " (and %s unknown)", format_bytes(text, holder->unknown.bytes));
	fputc('\n', out);
	if (holder->stack)
		terminal__stack(out, holder->stack, whole_stack);
	else
		fputs("      (no stack)\n", out);
}

void terminal__summary(FILE *out, struct model *model, bool whole_stacks)
{
	fprintf(out, "%" PRIu64 " events, %" PRIu64 " lost", model->events, model->lost);
	if (model->lost)
		fprintf(out, " (%.2f%%); the trace's \"lost\" lines give the causes",
			100.0 * (double)model->lost / (double)(model->lost + model->events));
	fputc('\n', out);
	if (model->sample_bytes)
		fputs("Sampled: bytes are estimates, and block counts are those of the sample.\n",
		      out);
	if (model->covered_ns < model->traced_ns)
		fprintf(out,
			"To stay within --max-overhead, the busiest probes ran %.1f%% of the time.\n",
			100.0 * (double)model->covered_ns / (double)model->traced_ns);
	if (model->pool_count)
		print_pools(out, model);
	if (model->holder_count)
		fputs("\nAllocated while tracing and not freed, by stack:\n", out);
	model__rank_holders(model);
	for (size_t i = 0; i < model->holder_count && i < TOP_HOLDERS; i++)
		print_holder(out, i + 1, model->holders[i], whole_stacks);
}
