#include "trace/reading.h"

#include <string.h>

const char *const reading_kind_names[READING_OTHER] = {
	[READING_INSPECTION] = "inspection",
	[READING_HOLDER] = "holder",
	[READING_HELD] = "held",
	[READING_DECLINED] = "declined",
	[READING_POOL] = "pool",
	[READING_SEGMENT] = "segment",
	[READING_TOTAL] = "total",
	[READING_PART] = "part",
	[READING_CHUNKS] = "chunks",
	[READING_ARENA] = "arena",
	[READING_OBJECTS] = "objects",
	[READING_WARNING] = "warning",
	[READING_EXIT] = "exit",
	[READING_SURVIVORS] = "survivors",
	[READING_COVERAGE] = "coverage",
};

enum reading_kind reading_kind__parse(const char *name)
{
	enum reading_kind kind = 0;

	while (kind < READING_OTHER && strcmp(reading_kind_names[kind], name) != 0)
		kind++;
	return kind;
}

uint64_t reading__number(const struct reading *reading, const char *key)
{
	uint64_t value;

	return attr_list__number(&reading->attrs, key, &value) ? value : 0;
}
