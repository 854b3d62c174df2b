#include "model/stack_set.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

const struct frame *stack_set__frame(struct stack_set *set, const struct frame *frame)
{
	struct frame key;

	memset(&key, 0, sizeof(key));
	key.function = intern__text(&set->texts, frame->function);
	key.module = intern__text(&set->texts, frame->module);
	key.file = intern__text(&set->texts, frame->file);
	key.offset = frame->offset;
	key.line = frame->line;
	key.in_allocator = frame->in_allocator;
	key.is_entry = frame->is_entry;
	key.first_line = frame->first_line;
	return intern__bytes(&set->frames, &key, sizeof(key), 0, NULL);
}

/* The key is @base, the frames, and a NULL if there were more. A new stack has no id yet. */
static struct stack *find_stack(struct stack_set *set, const struct stack *base,
				const struct frame *const *frames, uint32_t count, bool truncated,
				const struct frame ***copy)
{
	size_t length = 1 + count + truncated;
	const void **key = xcalloc(length, sizeof(void *)), **kept;

	key[0] = base;
	memcpy(key + 1, frames, count * sizeof(void *));
	kept = intern__bytes(&set->stacks, key, length * sizeof(void *), sizeof(struct stack),
			     NULL);
	free(key);
	*copy = (const struct frame **)(kept + 1);
	return (struct stack *)(kept + length);
}

const struct stack *stack_set__stack(struct stack_set *set, const struct frame *const *native,
				     uint32_t count, bool truncated)
{
	const struct frame **copy;
	struct stack *stack = find_stack(set, NULL, native, count, truncated, &copy);

	if (!stack->id)
		*stack = (struct stack){ set->stacks.table.count, copy, count,
					 .truncated = truncated };
	return stack;
}

const struct stack *stack_set__join(struct stack_set *set, const struct stack *native,
				    const struct frame *const *python, uint32_t count,
				    bool truncated)
{
	static const struct stack no_native;
	const struct stack *base = native ?: &no_native;
	const struct frame **copy;
	struct stack *stack = find_stack(set, base, python, count, truncated, &copy);
	char *labels;

	if (stack->id)
		return stack;
	labels = owner_rules__labels(&set->owners, python, count);
	*stack = *base;
	stack->id = set->stacks.table.count;
	stack->truncated |= truncated;
	stack->python = copy;
	stack->python_count = count;
	stack->labels = intern__text(&set->texts, labels);
	free(labels);
	return stack;
}

void stack_set__clear(struct stack_set *set)
{
	intern__clear(&set->stacks);
	intern__clear(&set->frames);
	intern__clear(&set->texts);
}
