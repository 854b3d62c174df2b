/* What a reader wants first from a stack that has Python frames. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether a Python frame's @file is the user's own: not in an installed package or the standard
 * library. NULL is not.
 */
bool python_file__is_own(const char *file);

/* What merging needs to know of a frame. */
struct merge_frame {
	const char *function; /* may be NULL */
	bool is_entry;
};

/* @frames holds the native frames, then the Python ones. Returns their indexes in call order,
 * innermost first, in an array for the caller to free. The interpreter's own frames give way.
 */
uint32_t *merge_in_call_order(const struct merge_frame *frames, uint32_t native_count,
			      uint32_t python_count, uint32_t *count);
