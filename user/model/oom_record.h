/* The events that tell of running out of memory. */
#pragma once

#include "model/ledger.h"

struct oom {
	struct operation op; /* the failed call; `requested_size` is 0 if unknown */
	int code;	     /* 0 if the call has none */
	uint64_t id;
	uint64_t suppressed; /* earlier failures on the device that got no event */
};

void oom__write_trigger(const struct oom *oom, struct ledger *ledger);
/* The largest and the newest live blocks, and the stacks that hold the most. */
void oom__write_details(const struct oom *oom, struct ledger *ledger);
