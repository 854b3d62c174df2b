/* Moves a return probe off x86_64's `ret`, which the kernel has to single-step, and onto the branch
 * before it, which the kernel emulates in a fraction of the time.
 */
#pragma once

#include "target/function.h"

/* @address is one of the returns of @function, which must have no problem. With @reads_memory, the
 * probe must come after all that the function stores.
 */
struct return_site epilogue__site(const struct function *function, uint64_t address,
				  bool reads_memory);
