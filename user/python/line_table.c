#include "python/line_table.h"

#define RANGE_WITHOUT_LINE (-128)
#define INSTRUCTION_SIZE 2

/* The kinds of entry in a location table that move the line, or have none. */
enum {
	LOCATION_ONE_LINE = 10, /* to 12: the line moves by the excess */
	LOCATION_NO_COLUMNS = 13,
	LOCATION_LONG = 14,
	LOCATION_NONE = 15,
};
#define LOCATION_START 0x80
#define VARINT_GOES_ON 0x40

static int64_t find_in_lnotab(const struct line_table *table, int64_t offset)
{
	int64_t line = table->first_line;

	for (size_t i = 0; i + 1 < table->size && (offset -= table->bytes[i]) >= 0; i += 2)
		line += (int8_t)table->bytes[i + 1];
	return line;
}

static int64_t find_in_ranges(const struct line_table *table, int64_t offset)
{
	int64_t line = table->first_line;

	for (size_t i = 0; i + 1 < table->size; i += 2) {
		int8_t step = (int8_t)table->bytes[i + 1];

		if (step != RANGE_WITHOUT_LINE)
			line += step;
		offset -= table->bytes[i];
		if (offset < 0)
			return step == RANGE_WITHOUT_LINE ? 0 : line;
	}
	return 0;
}

static int64_t signed_varint(const struct line_table *table, size_t at)
{
	int64_t value = 0;

	for (int shift = 0; at < table->size && shift < 36; at++, shift += 6) {
		value |= (int64_t)(table->bytes[at] % VARINT_GOES_ON) << shift;
		if (!(table->bytes[at] & VARINT_GOES_ON))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

static int64_t find_in_locations(const struct line_table *table, int64_t offset)
{
	int64_t line = table->first_line;

	for (size_t i = 0; i < table->size; i++) {
		int kind = table->bytes[i] >> 3 & 15;

		if (!(table->bytes[i] & LOCATION_START))
			continue;
		if (kind == LOCATION_NO_COLUMNS || kind == LOCATION_LONG)
			line += signed_varint(table, i + 1);
		else if (kind >= LOCATION_ONE_LINE && kind != LOCATION_NONE)
			line += kind - LOCATION_ONE_LINE;
		offset -= (int64_t)(table->bytes[i] % 8 + 1) * INSTRUCTION_SIZE;
		if (offset < 0)
			return kind == LOCATION_NONE ? 0 : line;
	}
	return 0;
}

uint32_t line_table__find(const struct line_table *table, int64_t offset)
{
	static int64_t (*const finders[])(const struct line_table *, int64_t) = {
		[LINES_LNOTAB] = find_in_lnotab,
		[LINES_RANGES] = find_in_ranges,
		[LINES_LOCATIONS] = find_in_locations,
	};
	int64_t line = offset < 0 ? table->first_line : finders[table->format](table, offset);

	return line > 0 && line <= INT32_MAX ? (uint32_t)line : 0;
}
