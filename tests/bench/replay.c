/* usage: replay
 *
 * Feeds made-up driver calls through the tracer, from the decoder to JSON lines on /dev/null, with
 * all its threads on one core. "hold N" allocates N blocks. "churn N" allocates N more, at new
 * addresses, and frees the oldest after each. The answer is nanoseconds, records and events.
 */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "trace/writer.h"
#include "providers/registry.h"
#include "util/clock.h"

#define STACK_COUNT 48
#define STACK_DEPTH 32
#define FIRST_ADDRESS 0x100000000000ULL
#define SMALLEST_BLOCK 4096ULL
#define SIZE_COUNT 64
#define LARGEST_BLOCK (SIZE_COUNT * SMALLEST_BLOCK)
#define DEVICE_MEMORY_FLAG (1ULL << 10)
#define BATCH_RECORDS 1024
#define PID 4242

struct replay {
	struct output *output;
	struct writer *writer;
	struct model *model;
	struct call_reader reader;
	const struct stack *stacks[STACK_COUNT];
	uint16_t alloc_row, free_row;
	uint64_t allocated, freed, records, time_ns;
};

static uint16_t row_of(const char *symbol)
{
	uint16_t row = 0;

	while (strcmp(registry__row(row)->symbol, symbol) != 0)
		row++;
	return row;
}

static const struct stack *make_stack(struct catalog *catalog, uint64_t number)
{
	const struct frame *frames[STACK_DEPTH];

	for (uint64_t i = 0; i < STACK_DEPTH; i++) {
		const struct frame frame = { "layer", "libmodel.so",
					     .offset = number * STACK_DEPTH + i };

		frames[i] = catalog__frame(catalog, &frame);
	}
	return catalog__stack(catalog, &(struct stack){ frames, .native_count = STACK_DEPTH },
			      NULL);
}

static void play(struct replay *replay, enum record_kind kind, uint16_t row, uint64_t block)
{
	struct call_record record = { .kind = (__u8)kind,
				      .row = row,
				      .outer_row = row,
				      .tid = PID,
				      .time_ns = replay->time_ns += 1000,
				      .operands = { FIRST_ADDRESS + block * LARGEST_BLOCK } };
	struct operation op;

	if (row == replay->alloc_row) {
		record.operands[OPERAND_SIZE] = record.outer_size =
			SMALLEST_BLOCK * (1 + block % SIZE_COUNT);
		record.operands[OPERAND_AUX0] = DEVICE_MEMORY_FLAG;
	}
	registry__decode(&record, &op);
	stream__advance(&replay->model->stream, record.time_ns);
	op.stack = replay->stacks[block % STACK_COUNT];
	registry__take(&replay->reader, &record, sizeof(record), &op);
	if (++replay->records % BATCH_RECORDS == 0 && output__is_backlogged(replay->output))
		output__wait(replay->output);
}

static void obey(struct replay *replay, bool frees, uint64_t count)
{
	uint64_t start_ns = now_ns(), records = replay->records,
		 events = replay->model->stream.events;

	for (uint64_t i = 0; i < count; i++) {
		play(replay, RECORD_SUCCEEDED, replay->alloc_row, replay->allocated++);
		if (frees) {
			play(replay, RECORD_RELEASING, replay->free_row, replay->freed);
			play(replay, RECORD_SUCCEEDED, replay->free_row, replay->freed++);
		}
	}
	writer__flush(replay->writer);
	output__wait(replay->output);
	printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", now_ns() - start_ns,
	       replay->records - records, replay->model->stream.events - events);
}

static int stay_on_this_core(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	return sched_setaffinity(0, sizeof(cpus), &cpus);
}

int main(void)
{
	static const char *const probes[] = { "ascend", NULL };
	const struct trace_header header = { probes, .native_stacks = true,
					     .emit = EMIT_EVENT | EMIT_BLOCK };
	struct replay replay = { .alloc_row = row_of("halMemAllocInner"),
				 .free_row = row_of("halMemFreeInner"),
				 .time_ns = now_ns() };
	char command[8];
	uint64_t count;

	if (stay_on_this_core()) {
		perror("cannot keep to one core");
		return 1;
	}
	if (output__open("/dev/null", &replay.output))
		return 1;
	replay.model = model__new(registry__vocabulary());
	replay.writer = writer__new(&replay.model->stream, replay.output, &header);
	replay.reader.matcher = matcher__new(replay.model, PID);
	for (uint64_t i = 0; i < STACK_COUNT; i++)
		replay.stacks[i] = make_stack(&replay.model->stream.catalog, i);
	writer__flush(replay.writer);

	puts("ready");
	while (!fflush(stdout) && scanf("%7s %" SCNu64, command, &count) == 2)
		obey(&replay, !strcmp(command, "churn"), count);
	return 0;
}
