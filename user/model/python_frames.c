#include "model/python_frames.h"

#include <fnmatch.h>
#include <string.h>

#include "util/mem.h"

bool python_file__is_own(const char *file)
{
	static const char *const installed[] = { "*/site-packages/*", "*/dist-packages/*",
						 "*/lib/python3.*/*", "*/lib64/python3.*/*",
						 "<frozen *>" };

	for (size_t i = 0; file && i < ARRAY_SIZE(installed); i++)
		if (!fnmatch(installed[i], file, 0))
			return false;
	return file;
}

static bool is_evaluator(const struct merge_frame *frame)
{
	return frame->function && strstr(frame->function, "PyEval_EvalFrameDefault");
}

/* Each native call of the evaluator runs the Python frames up to the next entry. Those left over,
 * as under a truncated or nameless native stack, go outermost.
 */
uint32_t *merge_in_call_order(const struct merge_frame *frames, uint32_t native_count,
			      uint32_t python_count, uint32_t *count)
{
	uint32_t end = native_count + python_count, python = native_count;
	uint32_t *order = xcalloc(end, sizeof(*order));

	*count = 0;
	for (uint32_t native = 0; native < native_count; native++) {
		if (!python_count || !is_evaluator(&frames[native])) {
			order[(*count)++] = native;
			continue;
		}
		while (python < end) {
			order[(*count)++] = python;
			if (frames[python++].is_entry)
				break;
		}
	}
	while (python < end)
		order[(*count)++] = python++;
	return order;
}
