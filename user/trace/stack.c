#include "trace/stack.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "util/mem.h"

char *frame__name(const struct frame *frame)
{
	if (frame->function && frame->function[0])
		return xstrdup(frame->function);
	return xasprintf("%s+0x%" PRIx64, frame->module ? basename(frame->module) : "?",
			 frame->offset);
}

static bool is_evaluator(const struct frame *frame)
{
	return frame->function && strstr(frame->function, "PyEval_EvalFrameDefault");
}

/* Each native call of the evaluator gives way to the Python frames that it runs, up to the next
 * entry. Those left over, as under a truncated or nameless native stack, go outermost.
 */
const struct frame **stack__call_path(const struct stack *stack, uint32_t *count)
{
	const struct frame **path =
		xcalloc(stack->native_count + stack->python_count, sizeof(void *));
	uint32_t python = 0;

	*count = 0;
	for (uint32_t native = 0; native < stack->native_count; native++) {
		if (!stack->python_count || !is_evaluator(stack->native[native])) {
			path[(*count)++] = stack->native[native];
			continue;
		}
		while (python < stack->python_count) {
			path[(*count)++] = stack->python[python];
			if (stack->python[python++]->is_entry)
				break;
		}
	}
	while (python < stack->python_count)
		path[(*count)++] = stack->python[python++];
	return path;
}

/* Skips the way down through the allocators, and the nameless libraries between them. */
uint32_t stack__native_caller(const struct stack *stack)
{
	uint32_t caller = 0;

	for (uint32_t i = 0; i < stack->native_count; i++) {
		if (stack->native[i]->is_plumbing)
			caller = i + 1;
		else if (stack->native[i]->function)
			break;
	}
	return caller < stack->native_count ? caller : 0;
}

bool frame__is_library(const struct frame *frame)
{
	static const char *const patterns[] = { "*/site-packages/*", "*/dist-packages/*",
						"*/lib/python3.*/*", "*/lib64/python3.*/*",
						"<frozen *>" };

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		if (frame->file && !fnmatch(patterns[i], frame->file, 0))
			return true;
	return false;
}

static uint32_t python_caller(const struct stack *stack)
{
	for (uint32_t i = 0; i < stack->python_count; i++)
		if (stack->python[i]->file && !frame__is_library(stack->python[i]))
			return i;
	return 0;
}

const struct frame *stack__caller(const struct stack *stack)
{
	if (stack->python_count)
		return stack->python[python_caller(stack)];
	return stack->native_count ? stack->native[stack__native_caller(stack)] : NULL;
}

/* A native list opens one frame early, with the call that was made. */
uint32_t stack__key_frames(const struct stack *stack, const struct frame *frames[MAX_KEY_FRAMES])
{
	bool is_python = stack->python_count;
	uint32_t first = is_python ? python_caller(stack) : (stack__native_caller(stack) ?: 1) - 1;
	uint32_t end = is_python ? stack->python_count : stack->native_count, count = 0;

	for (; first + count < end && count + is_python < MAX_KEY_FRAMES; count++)
		frames[count] = (is_python ? stack->python : stack->native)[first + count];
	return count;
}
