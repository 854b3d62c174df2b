#include "formats/json.h"

#include <stdlib.h>

#include "util/mem.h"
#include "util/utf8.h"

#define MAX_DIGITS 20
#define LONGEST_ESCAPE 6

static const char hex_digits[] = "0123456789abcdef";

void json__grow(struct json *json, size_t more)
{
	json->capacity = 2 * (json->length + more);
	json->text = xreallocarray(json->text, json->capacity, 1);
}

void json__clear(struct json *json)
{
	free(json->text);
	*json = (struct json){ 0 };
}

void json__put_literal(struct json *json, const char *literal)
{
	size_t length = strlen(literal);

	memcpy(json__room(json, length), literal, length);
	json->length += length;
}

static size_t count_digits(uint64_t value)
{
	size_t count = 1;

	for (; value >= 100000000; value /= 100000000)
		count += 8;
	for (uint32_t limit = 10; value >= limit; limit *= 10)
		count++;
	return count;
}

/* Straight into the buffer: copying bytes that were just stored one by one stalls the CPU. */
void json__put_unsigned(struct json *json, uint64_t value)
{
#define DECADE(tens) \
	tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"
	static const char pairs[] = DECADE("0") DECADE("1") DECADE("2") DECADE("3") DECADE("4")
		DECADE("5") DECADE("6") DECADE("7") DECADE("8") DECADE("9");
	size_t count = count_digits(value);
	char *out = json__room(json, MAX_DIGITS) + count;

	json->length += count;
	for (; value >= 10; value /= 100) {
		out -= 2;
		memcpy(out, pairs + value % 100 * 2, 2);
	}
	if (count % 2)
		out[-1] = (char)('0' + value);
}

void json__put_signed(struct json *json, int64_t value)
{
	if (value < 0)
		json__put_literal(json, "-");
	json__put_unsigned(json, value < 0 ? -(uint64_t)value : (uint64_t)value);
}

void json__put_hex(struct json *json, uint64_t value)
{
	char *out = mempcpy(json__room(json, sizeof("\"0x\"") + 16), "\"0x", 3);

	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		*out++ = hex_digits[value >> shift & 0xf];
	*out++ = '"';
	json->length = (size_t)(out - json->text);
}

/* Traces get printed on terminals and split into lines by many tools, so besides what JSON
 * demands, this covers C1 controls, line separators and bidirectional overrides.
 */
static bool needs_escape(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
	       (c >= 0x2066 && c <= 0x2069);
}

static char *put_unusual(char *out, const char **text)
{
	uint32_t c = 0;
	size_t length = utf8_decode(*text, &c);

	if (length && (c == '"' || c == '\\'))
		*out++ = '\\';
	if (length && !needs_escape(c)) {
		out = mempcpy(out, *text, length);
	} else {
		c = length ? c : 0xfffd;
		out = mempcpy(out, "\\u", 2);
		for (int shift = 12; shift >= 0; shift -= 4)
			*out++ = hex_digits[c >> shift & 0xf];
	}
	*text += length ? length : 1;
	return out;
}

void json__put_text(struct json *json, const char *text)
{
	char *out;

	if (!text) {
		json__put_literal(json, "null");
		return;
	}
	out = json__room(json, strlen(text) * LONGEST_ESCAPE + 2);
	*out++ = '"';
	while (*text) {
		unsigned char c = (unsigned char)*text;

		if (c >= 0x20 && c < 0x7f && c != '"' && c != '\\')
			*out++ = *text++;
		else
			out = put_unusual(out, &text);
	}
	*out++ = '"';
	json->length = (size_t)(out - json->text);
}
