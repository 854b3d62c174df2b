#include "trace/types.h"

#include <string.h>

const char *const event_kind_names[EVENT_OTHER] = {
	"MALLOC",   "FREE",	  "MALLOC_FAILED", "FREE_FAILED", "CALL_FAILED", "SYSTEM", "MSTX",
	"SNAPSHOT", "OOM_DETAIL", "KERNEL_LAUNCH", "OP_LAUNCH",	  "ACCESS",	 "ADUMP",  "QUEUE",
};

const struct type common_types[COMMON_TYPE_COUNT] = {
	[TYPE_MARK] = { .name = "Mark" },
	[TYPE_RANGE_START] = { .name = "Range_start" },
	[TYPE_RANGE_END] = { .name = "Range_end" },
	[TYPE_STEP] = { .name = "STEP" },
	[TYPE_START_TRACE] = { .name = "START_TRACE" },
	[TYPE_STOP_TRACE] = { .name = "STOP_TRACE" },
	[TYPE_SNAPSHOT] = { .name = "SNAPSHOT" },
	[TYPE_KERNEL_LAUNCH] = { .name = "KERNEL_LAUNCH" },
	[TYPE_OOM_TRIGGER] = { .name = "OOM_TRIGGER" },
	[TYPE_OOM_TOP_ALLOC] = { .name = "OOM_TOP_ALLOC" },
	[TYPE_OOM_RECENT_ALLOC] = { .name = "OOM_RECENT_ALLOC" },
	[TYPE_OOM_TOP_HOLDER] = { .name = "OOM_TOP_HOLDER" },
	[TYPE_NUMPY] = { .name = "NUMPY", .is_on_host = true },
	[TYPE_PYTHON] = { .name = "PYTHON", .is_on_host = true },
};

enum event_kind event_kind__parse(const char *name)
{
	enum event_kind kind = 0;

	while (kind < EVENT_OTHER && strcmp(event_kind_names[kind], name) != 0)
		kind++;
	return kind;
}

bool type__lies_inside(const struct type *inner, const struct type *outer)
{
	while (inner && inner->inside != outer)
		inner = inner->inside;
	return inner;
}
