/* Which frames of a stack tell a reader something. */
#pragma once

#include "model/trace.h"

/* The index of the native frame by which the program entered the allocator's libraries, or 0. */
uint32_t stack__allocator_entry(const struct stack *stack);
/* The index of the innermost native frame that is the allocator's caller, if that can be told. */
uint32_t stack__allocator_caller(const struct stack *stack);
/* The index of the innermost Python frame that the user wrote, or 0. */
uint32_t stack__own_python_frame(const struct stack *stack);
/* The one frame to name a stack by; NULL if it is empty. */
const struct frame *stack__telling_frame(const struct stack *stack);
