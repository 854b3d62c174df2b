/* One call path from the native and the Python half of a stack. */
#pragma once

#include "formats/reader.h"

struct path_frame {
	const struct saved_frame *frame;
	bool is_python;
};

/* Innermost first, in an array that the caller frees. @stack may be NULL. */
struct path_frame *call_path(const struct saved_stack *stack, size_t *count);
/* Its function, or else "module+0x…". The caller frees it. */
char *frame_name(const struct saved_frame *frame);
