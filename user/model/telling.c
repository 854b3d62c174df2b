#include "model/telling.h"

#include <string.h>

#include "model/python_frames.h"

#define FEW_FRAMES 3

/* Skips the way down through the allocator's own libraries, and the nameless ones between them. */
uint32_t stack__allocator_entry(const struct stack *stack)
{
	uint32_t last_inside = 0;

	for (uint32_t i = 0; i < stack->native_count; i++) {
		if (stack->native[i]->in_allocator)
			last_inside = i;
		else if (stack->native[i]->function)
			return last_inside;
	}
	/* An allocator linked into the program takes all of it for its own. */
	return last_inside + FEW_FRAMES < stack->native_count ? last_inside : 0;
}

uint32_t stack__allocator_caller(const struct stack *stack)
{
	uint32_t entry = stack__allocator_entry(stack);
	const struct frame *frame = entry + 1 < stack->native_count ? stack->native[entry] : NULL;

	return frame && frame->in_allocator && frame->module &&
			       strstr(basename(frame->module), ".so") ?
		       entry + 1 :
		       0;
}

uint32_t stack__own_python_frame(const struct stack *stack)
{
	for (uint32_t i = 0; i < stack->python_count; i++)
		if (python_file__is_own(stack->python[i]->file))
			return i;
	return 0;
}

const struct frame *stack__telling_frame(const struct stack *stack)
{
	if (stack->python_count)
		return stack->python[stack__own_python_frame(stack)];
	return stack->native_count ? stack->native[stack__allocator_caller(stack)] : NULL;
}
