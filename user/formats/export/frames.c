#include "formats/export/frames.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/python_frames.h"
#include "util/mem.h"

static struct path_frame frame_at(const struct saved_stack *stack, uint32_t index)
{
	if (index < stack->native_count)
		return (struct path_frame){ stack->native[index], false };
	return (struct path_frame){ stack->python[index - stack->native_count], true };
}

struct path_frame *call_path(const struct saved_stack *stack, size_t *count)
{
	uint32_t total = stack ? stack->native_count + stack->python_count : 0, length, *order;
	struct merge_frame *frames;
	struct path_frame *path;

	*count = 0;
	if (!stack)
		return NULL;
	frames = xcalloc(total, sizeof(*frames));
	for (uint32_t i = 0; i < total; i++)
		frames[i] = (struct merge_frame){ frame_at(stack, i).frame->function,
						  frame_at(stack, i).frame->is_entry };
	order = merge_in_call_order(frames, stack->native_count, stack->python_count, &length);
	path = xcalloc(length, sizeof(*path));
	for (uint32_t i = 0; i < length; i++)
		path[i] = frame_at(stack, order[i]);
	free(order);
	free(frames);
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
