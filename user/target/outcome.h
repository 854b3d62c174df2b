/* Whether a return is one of success or of failure, where the code alone tells. */
#pragma once

#include "target/function.h"

enum outcome {
	MAY_BE_EITHER,
	FAILS,
	SUCCEEDS
};

enum outcome outcome__of(const struct formula *result, enum success_test test);
/* Whether every way to the return at @address sets a result that means failure. A wrong answer
 * costs only time.
 */
bool outcome__always_fails(const struct function *function, uint64_t address,
			   enum success_test test);
