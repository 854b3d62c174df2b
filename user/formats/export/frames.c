#include "formats/export/frames.h"

#include <inttypes.h>
#include <string.h>

#include "util/mem.h"

static bool runs_python(const struct saved_frame *frame)
{
	return frame->function && strstr(frame->function, "PyEval_EvalFrame");
}

/* Since CPython 3.11 one interpreter frame runs many Python frames, so the halves cannot be zipped.
 * The Python frames replace everything from the innermost interpreter frame to the outermost; if
 * none has a name, they go outside the native ones.
 */
struct path_frame *call_path(const struct saved_stack *stack, size_t *count)
{
	struct path_frame *path, *next;
	uint32_t inner, outer;

	*count = 0;
	if (!stack)
		return NULL;
	inner = outer = stack->native_count;
	for (uint32_t i = 0; stack->python_count && i < stack->native_count; i++) {
		if (runs_python(stack->native[i])) {
			inner = i < inner ? i : inner;
			outer = i + 1;
		}
	}
	path = next = xcalloc((size_t)stack->native_count + stack->python_count, sizeof(*path));
	for (uint32_t i = 0; i < inner; i++)
		*next++ = (struct path_frame){ stack->native[i], false };
	for (uint32_t i = 0; i < stack->python_count; i++)
		*next++ = (struct path_frame){ stack->python[i], true };
	for (uint32_t i = outer; i < stack->native_count; i++)
		*next++ = (struct path_frame){ stack->native[i], false };
	*count = (size_t)(next - path);
	return path;
}

char *frame_name(const struct saved_frame *frame)
{
	if (frame->function && frame->function[0])
		return xstrdup(frame->function);
	return xasprintf("%s+0x%" PRIx64, frame->module ? basename(frame->module) : "?",
			 frame->offset);
}
