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
	return intern__bytes(&set->frames, &key, sizeof(key), 0, NULL);
}

const struct stack *stack_set__stack(struct stack_set *set, const struct frame *const *native,
				     uint32_t count, bool truncated)
{
	/* The key is the frames, and a NULL after them if there were more. */
	size_t length = count + truncated;
	const struct frame **key = xcalloc(length, sizeof(void *)), **copy;
	struct stack *stack;
	bool is_new;

	memcpy(key, native, count * sizeof(void *));
	copy = intern__bytes(&set->stacks, key, length * sizeof(void *), sizeof(*stack), &is_new);
	free(key);
	stack = (struct stack *)(copy + length);
	if (is_new)
		*stack = (struct stack){ set->stacks.table.count, copy, count, truncated };
	return stack;
}

void stack_set__clear(struct stack_set *set)
{
	intern__clear(&set->stacks);
	intern__clear(&set->frames);
	intern__clear(&set->texts);
}
