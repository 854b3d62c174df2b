#include "capture/stack_reader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture/tracee.h"
#include "python/python_stacks.h"
#include "util/clock.h"
#include "util/mem.h"

#define QUIET_NS (40 * NS_PER_MS)
/* Leaves room for a line to reach its reader within a quarter of a second. */
#define MAX_WAIT_NS (150 * NS_PER_MS)
/* How long to wait for a thread that was preempted in the middle of writing a record. */
#define STACK_WAIT_NS (500 * NS_PER_MS)

struct unnamed_record {
	struct unnamed_record *next;
	size_t size;
	_Alignas(8) char bytes[];
};

static void keep(struct stack_reader *reader, const void *record, size_t size)
{
	struct unnamed_record *copy = xcalloc(1, sizeof(*copy) + size);

	copy->size = size;
	memcpy(copy->bytes, record, size);
	if (!reader->first)
		reader->waiting_ns = now_ns();
	*(reader->first ? &reader->last->next : &reader->first) = copy;
	reader->last = copy;
}

static void finish(struct stack_reader *reader, struct tracee *tracee,
		   const struct stack_record *record, size_t size)
{
	struct stack_record whole;

	size = unwinder__finish(tracee->unwinder, record, size, &whole);
	if (size)
		keep(reader, &whole, size);
	if (unwinder__large_rule_ns(tracee->unwinder) > reader->large_rule_ns)
		reader->large_rule_ns = unwinder__large_rule_ns(tracee->unwinder);
}

/* Returns false if a record that is still being written keeps it from reaching @end. */
static bool learn(struct context *context, uint64_t end)
{
	struct ring *ring = &context->programs.stacks;
	const struct stack_record *record;
	size_t size;

	/* Every record opens with the kind and the tracee. */
	while ((record = ring__next(ring, end, &size))) {
		struct tracee *tracee = tracee__find(context, record->tracee);

		if (!tracee)
			continue;
		if (record->kind == RECORD_STACK)
			finish(context->stack_reader, tracee, record, size);
		else if (record->kind == RECORD_STACK_PAGE)
			unwinder__add_page(tracee->unwinder, (const void *)record, size);
		else if (record->kind == RECORD_LIBRARY)
			tracee__note_library(tracee, (const void *)record);
		else
			keep(context->stack_reader, record, size);
	}
	return ring->position >= end;
}

static bool is_learning(const struct stack_reader *reader)
{
	return reader->first && now_ns() - reader->large_rule_ns < QUIET_NS &&
	       now_ns() - reader->waiting_ns < MAX_WAIT_NS;
}

static void name_all(struct context *context)
{
	struct unnamed_record *next;

	while ((next = context->stack_reader->first)) {
		const struct stack_record *record = (const void *)next->bytes;
		struct tracee *tracee = tracee__find(context, record->tracee);

		context->stack_reader->first = next->next;
		if (tracee && record->kind == RECORD_STACK)
			unwinder__add_stack(tracee->unwinder, record, next->size);
		else if (tracee && tracee->python_stacks)
			python_stacks__add(tracee->python_stacks, record, next->size);
		free(next);
	}
}

bool stack_reader__read(struct context *context, bool may_wait)
{
	learn(context, ring__end(&context->programs.stacks));
	if (may_wait && is_learning(context->stack_reader))
		return false;
	name_all(context);
	return true;
}

const struct stack *stack_reader__find(struct tracee *tracee, uint64_t id)
{
	const struct stack *stack = unwinder__take(tracee->unwinder, id);
	struct context *context = tracee->context;
	uint64_t end, deadline;

	if (stack)
		return stack;
	end = ring__end(&context->programs.stacks);
	deadline = now_ns() + STACK_WAIT_NS;
	for (;;) {
		bool is_read = learn(context, end);

		name_all(context);
		stack = unwinder__take(tracee->unwinder, id);
		if (stack || is_read || now_ns() > deadline)
			break;
		usleep(RING_PAUSE_US);
	}
	if (!stack)
		__atomic_fetch_add(&tracee->state->lost[LOSS_STACK_OVERFLOW], 1, __ATOMIC_SEQ_CST);
	return stack;
}
