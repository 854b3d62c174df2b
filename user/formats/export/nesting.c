#include "formats/export/nesting.h"

#include <stdlib.h>

#include "util/mem.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

struct nested_span {
	struct saved_span span;
	size_t position; /* in the input */
};

/* One thread's calls that have begun and not ended, outermost first. */
struct open_calls {
	struct saved_span **spans;
	size_t count;
	uint64_t edge_ns; /* the latest start or end that has been settled */
};

static void on_span(struct listener *self, const struct saved_span *span)
{
	struct nesting *nesting = (struct nesting *)self;
	struct nested_span kept = { *span, nesting->count };

	if (span->end_ns == span->start_ns)
		return;
	kept.span.function = intern__text(&nesting->names, span->function);
	nesting->spans = array_grow(nesting->spans, nesting->count, sizeof(kept));
	nesting->spans[nesting->count++] = kept;
}

void nesting__listen(struct nesting *nesting, struct reader *reader)
{
	*nesting = (struct nesting){ .listener.span = on_span };
	reader__listen(reader, &nesting->listener);
}

static int compare_threads(const struct saved_span *a, const struct saved_span *b)
{
	return COMPARE(a->process->id, b->process->id) ?: COMPARE(a->tid, b->tid);
}

/* Spans are written as they end, so of two with the same times the later one is the caller. */
static int compare_spans(const void *left, const void *right)
{
	const struct nested_span *a = left, *b = right;
	int order = compare_threads(&a->span, &b->span);

	order = order ?: COMPARE(a->span.start_ns, b->span.start_ns);
	order = order ?: COMPARE(b->span.end_ns, a->span.end_ns);
	return order ?: COMPARE(b->position, a->position);
}

/* A sampled span's end is a guess, which after a loss can lie past the start of the next call. */
static void end_call(struct open_calls *calls, uint64_t next_start_ns)
{
	struct saved_span *span = calls->spans[--calls->count];

	if (span->end_ns > next_start_ns)
		span->end_ns = next_start_ns;
	if (span->end_ns <= span->start_ns)
		span->end_ns = span->start_ns + 1;
	if (span->end_ns < calls->edge_ns)
		span->end_ns = calls->edge_ns;
	calls->edge_ns = span->end_ns;
}

static void begin_call(struct open_calls *calls, struct saved_span *span)
{
	while (calls->count && calls->spans[calls->count - 1]->end_ns < span->end_ns)
		end_call(calls, span->start_ns);
	if (span->start_ns <= calls->edge_ns)
		span->start_ns = calls->edge_ns + 1;
	calls->edge_ns = span->start_ns;
	calls->spans[calls->count++] = span;
}

static void separate(struct nested_span *spans, size_t count)
{
	struct open_calls calls = { .spans = xcalloc(count, sizeof(void *)) };

	qsort(spans, count, sizeof(*spans), compare_spans);
	for (size_t i = 0; i < count; i++) {
		begin_call(&calls, &spans[i].span);
		if (i + 1 < count && !compare_threads(&spans[i].span, &spans[i + 1].span))
			continue;
		while (calls.count)
			end_call(&calls, UINT64_MAX);
		calls.edge_ns = 0;
	}
	free(calls.spans);
}

void nesting__drain(struct nesting *nesting,
		    void (*write)(void *context, const struct saved_span *span), void *context)
{
	if (nesting->count)
		separate(nesting->spans, nesting->count);
	for (size_t i = 0; i < nesting->count; i++)
		write(context, &nesting->spans[i].span);
	free(nesting->spans);
	intern__clear(&nesting->names);
}
