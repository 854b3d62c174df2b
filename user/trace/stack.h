/* A call stack, and which of its frames a person wants to see. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct frame {
	const char *function; /* any of the three may be NULL */
	const char *module;
	const char *file;
	uint64_t offset;
	uint32_t line;	     /* 0 if unknown */
	uint32_t first_line; /* Python: of the function */
	bool is_python;
	bool is_entry;	  /* Python: native code called it */
	bool is_plumbing; /* part of an allocator, by some provider's word. The catalog sets it. */
};

struct stack {
	const struct frame *const *native, *const *python; /* innermost first */
	uint32_t native_count, python_count;
	bool truncated;
	/* The catalog sets these two. */
	uint64_t id;
	uint64_t identity; /* equal for stacks that read the same, on any host and in any folder */
	const char
		*labels; /* while tracing: the owner levels that its Python frames earn, or NULL */
};

#define MAX_KEY_FRAMES 6

/* Its function, or else "module+0x…". The caller frees it. */
char *frame__name(const struct frame *frame);
/* The same in any run, in any folder, and wherever its line has moved to. */
uint64_t frame__hash_loosely(const struct frame *frame);

/* Whether it is Python code that was installed, and so is not the user's own. */
bool frame__is_library(const struct frame *frame);

/* Both kinds of frame in call order, innermost first, in an array that the caller frees. */
const struct frame **stack__call_path(const struct stack *stack, uint32_t *count);
/* The index of the native frame that called the allocator; 0 if that cannot be told. */
uint32_t stack__native_caller(const struct stack *stack);
/* The frame to name a stack by: the user's own Python line, or else the allocator's caller. NULL if
 * there is no frame.
 */
const struct frame *stack__caller(const struct stack *stack);
/* The same for all stacks whose callers are one line, in one run. 0 for NULL, or with no frame. */
uint64_t stack__site(const struct stack *stack);
/* That frame and the few around it that a person acts on, innermost first. Returns how many. */
uint32_t stack__key_frames(const struct stack *stack, const struct frame *frames[MAX_KEY_FRAMES]);
