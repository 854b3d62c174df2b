/* What a row needs to find a function that has no symbol. */
#pragma once

#include "providers/feed.h"
#include "target/layout.h"

struct locator {
	pid_t tid;
	const struct mapping *mapping;
	struct learnt_functions *learnt;
	/* Set by the row. */
	const char *problem;
	bool may_clear; /* the problem is worth another try soon */
};
