/* Moves a return probe off x86_64's `ret`, which the kernel has to single-step, and onto the jumps
 * that lead to it, which the kernel emulates in a fraction of the time.
 */
#pragma once

#include "target/function.h"

#define MAX_SITES_OF_A_RETURN 8

struct return_needs {
	enum unstored tolerates;
	enum success_test success;
	uint64_t entry; /* the row's entry probe, whose trap a return may share; or 0 */
};

/* @address is one of the returns of @function, which must have no problem. Returns how many sites
 * it has filled in.
 */
size_t epilogue__sites(const struct function *function, uint64_t address,
		       const struct return_needs *needs,
		       struct return_site sites[MAX_SITES_OF_A_RETURN]);
/* The site on that return itself. */
struct return_site epilogue__in_place(const struct function *function, uint64_t address,
				      const struct return_needs *needs);
