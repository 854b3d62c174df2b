#include "model/spans.h"

#include <stdlib.h>

#include "util/mem.h"

#define MAX_OPEN_SPANS 65536

struct open_span {
	const struct frame *frame;
	uint64_t start_ns;
};

struct span_thread {
	pid_t tid;
	struct open_span *open; /* outermost first */
	size_t count;
	uint64_t sampled_ns; /* of the latest sample; 0 if its spans are exact */
};

static struct span_thread *thread_of(struct spans *spans, pid_t tid)
{
	struct span_thread *thread = table__get(&spans->threads, (uint64_t)tid);

	if (!thread) {
		thread = xcalloc(1, sizeof(*thread));
		thread->tid = tid;
		table__put(&spans->threads, (uint64_t)tid, thread);
	}
	return thread;
}

static void free_thread(void *thread)
{
	free(((struct span_thread *)thread)->open);
	free(thread);
}

static bool is_same_function(const struct frame *a, const struct frame *b)
{
	return a->function == b->function && a->file == b->file && a->first_line == b->first_line;
}

static void push(struct span_thread *thread, const struct frame *frame, uint64_t time_ns)
{
	thread->open = array_grow(thread->open, thread->count, sizeof(*thread->open));
	thread->open[thread->count++] = (struct open_span){ frame, time_ns };
}

static void pop_to(struct spans *spans, struct span_thread *thread, size_t count, uint64_t end_ns)
{
	while (thread->count > count) {
		const struct open_span *top = &thread->open[--thread->count];
		const struct frame *frame = top->frame;
		char *function = xasprintf("%s(%u): %s", frame->file ?: "?", frame->first_line,
					   frame->function ?: "?");
		const struct span span = { function,	top->start_ns,
					   end_ns,	model__process(spans->model, spans->pid),
					   thread->tid, thread->sampled_ns != 0 };

		stream__span(&spans->model->stream, &span);
		free(function);
	}
}

void spans__enter(struct spans *spans, pid_t tid, const struct frame *frame, uint64_t time_ns)
{
	struct span_thread *thread = thread_of(spans, tid);

	if (thread->count == MAX_OPEN_SPANS)
		pop_to(spans, thread, 0, 0);
	push(thread, frame, time_ns);
}

void spans__leave(struct spans *spans, pid_t tid, const struct frame *frame, uint64_t time_ns)
{
	struct span_thread *thread = thread_of(spans, tid);

	/* It began before the trace, or on another stack: greenlets switch them. */
	if (!thread->count || !is_same_function(thread->open[thread->count - 1].frame, frame)) {
		pop_to(spans, thread, 0, 0);
		push(thread, frame, 0);
	}
	pop_to(spans, thread, thread->count - 1, time_ns);
	if (!thread->count)
		free_thread(table__take(&spans->threads, (uint64_t)tid));
}

void spans__sample(struct spans *spans, pid_t tid, const struct stack *stack, uint64_t time_ns)
{
	struct span_thread *thread = thread_of(spans, tid);
	uint64_t expiry_ns = thread->sampled_ns + SAMPLE_PERIOD_NS;
	size_t depth = stack->python_count, kept = 0;

	while (kept < thread->count && kept < depth &&
	       is_same_function(thread->open[kept].frame, stack->python[depth - 1 - kept]))
		kept++;
	/* The timer stands still while the thread waits, and nothing is known of that time. */
	pop_to(spans, thread, kept, time_ns < expiry_ns ? time_ns : expiry_ns);
	for (; kept < depth; kept++)
		push(thread, stack->python[depth - 1 - kept], time_ns);
	thread->sampled_ns = time_ns;
}

void spans__flush(struct spans *spans)
{
	struct span_thread *thread;
	size_t cursor = 0;

	while ((thread = table__next(&spans->threads, &cursor)))
		pop_to(spans, thread, 0,
		       thread->sampled_ns ? thread->sampled_ns + SAMPLE_PERIOD_NS : 0);
	table__clear(&spans->threads, free_thread);
}
