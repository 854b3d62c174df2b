#include "agent/digest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "agent/labels.h"
#include "util/clock.h"
#include "util/mem.h"

/* The series of one pool whose stacks have one identity. */
struct ranked_stack {
	const struct origin *origin;
	uint64_t live_bytes;
	int64_t growth;
};

struct ranked_holder {
	const struct holder *holder;
	uint64_t bytes;
};

/* Labels that are being written. */
struct draft {
	FILE *out;
	char *text;
	size_t size;
};

static FILE *begin(struct draft *draft)
{
	return draft->out = xmemstream(&draft->text, &draft->size);
}

/* Prometheus takes only one of two series with equal labels, so those are added up. */
static void add(struct digest *digest, enum digest_list list, struct draft *draft, double value)
{
	size_t *count = &digest->counts[list];

	fclose(draft->out);
	for (size_t i = 0; i < *count; i++) {
		if (!strcmp(digest->series[list][i].labels, draft->text)) {
			digest->series[list][i].value += value;
			free(draft->text);
			return;
		}
	}
	digest->series[list] = array_grow(digest->series[list], *count, sizeof(**digest->series));
	digest->series[list][(*count)++] = (struct digest_series){ draft->text, value };
}

static int compare_stacks(const void *left, const void *right)
{
	const struct ranked_stack *a = *(void *const *)left, *b = *(void *const *)right;

	return ORDER(b->growth, a->growth) ?: ORDER(b->live_bytes, a->live_bytes);
}

static void add_stack(struct digest *digest, enum digest_list list, const struct origin *origin,
		      double value)
{
	struct draft draft;

	put_memory_labels(begin(&draft), origin->pool->type->name, origin->pool->device);
	fprintf(draft.out, ",stack=\"%016" PRIx64 "\"", origin->stack->identity);
	put_function_label(draft.out, stack__caller(origin->stack));
	add(digest, list, &draft, value);
}

static void add_stacks(struct digest *digest, const struct growth *growth,
		       const struct process *process)
{
	uint64_t now = MAX(now_ns(), growth->stream->now_ns);
	struct keyed stacks = { 0 };

	for_each_item(const struct series, series, &growth__of(growth, process)->series) {
		const struct origin *origin = series->origin;
		struct ranked_stack *stack;

		if (!origin->stack || series->is_left_behind)
			continue;
		stack = keyed__at(&stacks, origin->pool->id, origin->stack->identity, 0,
				  sizeof(*stack));
		stack->origin = origin;
		stack->live_bytes += series->curve.value;
		stack->growth += series__gain(series, now);
	}
	keyed__sort(&stacks, compare_stacks);
	for_each_item(const struct ranked_stack, stack, &stacks) {
		if (!stack->live_bytes || digest->counts[DIGEST_STACK_LIVE] == TOP_STACKS)
			continue;
		add_stack(digest, DIGEST_STACK_LIVE, stack->origin, (double)stack->live_bytes);
		add_stack(digest, DIGEST_STACK_GROWTH, stack->origin, (double)stack->growth);
	}
	keyed__clear(&stacks);
}

static void put_suspect_labels(FILE *out, const struct suspect *suspect)
{
	const struct frame *caller = suspect->caller;

	put_memory_labels(out, suspect->type, suspect->device);
	put_function_label(out, caller);
	put_label(out, "file", caller ? caller->file : NULL);
	if (caller && caller->line)
		fprintf(out, ",line=\"%" PRIu32 "\"", caller->line);
	put_label(out, "held_by", suspect->held_by);
}

static void add_conclusion(struct digest *digest, const struct conclusion *conclusion)
{
	struct draft draft;

	put_label(begin(&draft), "result", result__name(conclusion->result));
	add(digest, DIGEST_CONCLUSION, &draft, 1);
	for (size_t i = 0; i < conclusion->count && i < TOP_SUSPECTS; i++) {
		const struct suspect *suspect = &conclusion->suspects[i];

		put_suspect_labels(begin(&draft), suspect);
		put_label(draft.out, "verdict", verdict__name(suspect->verdict));
		add(digest, DIGEST_SUSPECTS, &draft, (double)suspect->bytes);
		if (suspect->verdict != VERDICT_LEAK)
			continue;
		put_suspect_labels(begin(&draft), suspect);
		add(digest, DIGEST_LEAKS, &draft, suspect->bytes_per_second);
	}
}

static int compare_holders(const void *left, const void *right)
{
	const struct ranked_holder *a = left, *b = right;

	return ORDER(b->bytes, a->bytes) ?: strcmp(a->holder->path, b->holder->path);
}

/* The smaller holders are summed for each type and device, so that the series add up to all. */
static void add_holders(struct digest *digest, const struct process_holders *of)
{
	struct ranked_holder *ranked = xcalloc(of->holders.count + 1, sizeof(*ranked));
	size_t count = 0;

	for_each_item(const struct holder, holder, &of->holders)
		if (of->count && holder->bytes[of->count - 1])
			ranked[count++] =
				(struct ranked_holder){ holder, holder->bytes[of->count - 1] };
	qsort(ranked, count, sizeof(*ranked), compare_holders);
	for (size_t i = 0; i < count; i++) {
		const struct holder *holder = ranked[i].holder;
		struct draft draft;

		put_memory_labels(begin(&draft), holder->type->name, holder->device);
		put_label(draft.out, "held_by", i < TOP_HOLDERS ? holder->path : "<other>");
		add(digest, DIGEST_RETAINED, &draft, (double)ranked[i].bytes);
	}
	free(ranked);
}

void digest__make(struct digest *digest, const struct node *node, const struct process *process)
{
	*digest = (struct digest){ 0 };
	add_stacks(digest, suspects__growth(node->suspects), process);
	add_conclusion(digest, suspects__conclude(node->suspects, process));
	add_holders(digest, holders__of(suspects__holders(node->suspects), process));
}

void digest__clear(struct digest *digest)
{
	for (enum digest_list list = 0; list < DIGEST_LIST_COUNT; list++) {
		for (size_t i = 0; i < digest->counts[list]; i++)
			free(digest->series[list][i].labels);
		free(digest->series[list]);
	}
}
