/* The stacks that glibc has made for threads: those that run, those that have ended and were never
 * joined, and those that it keeps for the next thread.
 */
#pragma once

#include "inspect/memory.h"

typedef void stack_visitor(void *context, uint64_t start, uint64_t end);

/* A stack may be visited twice if its thread ends meanwhile. */
void thread_stacks__visit(struct memory *memory, stack_visitor *visit, void *context);
