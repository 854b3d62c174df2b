/* What a row needs to find a function that has no symbol. */
#pragma once

#include "providers/call_reader.h"
#include "target/layout.h"

#define LOCATOR_DETAIL_SIZE 128

struct locator {
	pid_t tid;
	const struct mapping *mapping;
	struct learnt_functions *learnt;
	/* Set by the row. */
	const char *problem;
	char found_instead[LOCATOR_DETAIL_SIZE]; /* the target's own text */
	bool may_clear;				 /* the problem is worth another try soon */
};
