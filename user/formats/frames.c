#include "formats/frames.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

const struct frame *frame_at(const struct stack *stack, uint32_t index)
{
	return index < stack->native_count ? stack->native[index] :
					     stack->python[index - stack->native_count];
}

const struct saved_frame *saved_frame_at(const struct saved_stack *stack, uint32_t index)
{
	return index < stack->native_count ? stack->native[index] :
					     stack->python[index - stack->native_count];
}

static bool is_evaluator(const struct frame *frame)
{
	return frame->function && strstr(frame->function, "PyEval_EvalFrameDefault");
}

/* Each native call of the evaluator gives way to the Python frames that it runs, up to the next
 * entry. Those left over, as under a truncated or nameless native stack, go outermost.
 */
uint32_t *call_order(const struct stack *stack, uint32_t *count)
{
	uint32_t end = stack->native_count + stack->python_count, python = stack->native_count;
	uint32_t *order = xcalloc(end, sizeof(*order));

	*count = 0;
	for (uint32_t native = 0; native < stack->native_count; native++) {
		if (!stack->python_count || !is_evaluator(stack->native[native])) {
			order[(*count)++] = native;
			continue;
		}
		while (python < end) {
			order[(*count)++] = python;
			if (frame_at(stack, python++)->is_entry)
				break;
		}
	}
	while (python < end)
		order[(*count)++] = python++;
	return order;
}

/* A trace does not say which libraries were probed, so the usual ones go by name. */
static bool is_in_allocator(const struct saved_frame *frame)
{
	static const char *const prefixes[] = {
		"libascend", "libruntime", "libacl", "libcuda", "libc10", "libggml-base",
	};

	for (size_t i = 0; frame->module && i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(basename(frame->module), prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

struct stack *as_live_stack(const struct saved_stack *saved)
{
	uint32_t count = saved ? saved->native_count + saved->python_count : 0;
	struct stack *stack =
		xcalloc(1, sizeof(*stack) + count * (sizeof(struct frame) + sizeof(void *)));
	struct frame *frames = (struct frame *)(stack + 1);

	if (!saved)
		return stack;
	stack->native = (const struct frame **)(frames + count);
	stack->native_count = saved->native_count;
	stack->python = stack->native + saved->native_count;
	stack->python_count = saved->python_count;
	for (uint32_t i = 0; i < count; i++) {
		const struct saved_frame *frame = saved_frame_at(saved, i);

		frames[i] = (struct frame){ .function = frame->function,
					    .module = frame->module,
					    .file = frame->file,
					    .offset = frame->offset,
					    .line = (uint32_t)frame->line,
					    .is_entry = frame->is_entry,
					    .in_allocator = is_in_allocator(frame) };
		stack->native[i] = &frames[i];
	}
	return stack;
}

struct path_frame *call_path(const struct saved_stack *saved, size_t *count)
{
	struct stack *stack = as_live_stack(saved);
	uint32_t length, *order = call_order(stack, &length);
	struct path_frame *path = xcalloc(length, sizeof(*path));

	for (uint32_t i = 0; i < length; i++)
		path[i] = (struct path_frame){ saved_frame_at(saved, order[i]),
					       order[i] >= saved->native_count };
	free(order);
	free(stack);
	*count = length;
	return path;
}

char *frame_name(const struct saved_frame *frame)
{
	if (frame->function && frame->function[0])
		return xstrdup(frame->function);
	return xasprintf("%s+0x%" PRIx64, frame->module ? basename(frame->module) : "?",
			 frame->offset);
}
