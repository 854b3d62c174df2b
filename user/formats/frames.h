/* One call path from the native and the Python half of a stack, live or saved. */
#pragma once

#include "formats/reader.h"

/* Frames are numbered through the native ones and then the Python ones. */
const struct frame *frame_at(const struct stack *stack, uint32_t index);
const struct saved_frame *saved_frame_at(const struct saved_stack *stack, uint32_t index);
/* Those numbers in call order, innermost first, in an array that the caller frees. */
uint32_t *call_order(const struct stack *stack, uint32_t *count);

/* @saved as the tracer would hold it, for one free(). NULL gives an empty one. */
struct stack *as_live_stack(const struct saved_stack *saved);

struct path_frame {
	const struct saved_frame *frame;
	bool is_python;
};

/* Innermost first, in an array that the caller frees. @saved may be NULL. */
struct path_frame *call_path(const struct saved_stack *saved, size_t *count);
/* Its function, or else "module+0x…". The caller frees it. */
char *frame_name(const struct saved_frame *frame);
