#include "util/json.h"

#include <endian.h>
#include <stdlib.h>

#include "util/mem.h"
#include "util/utf8.h"

#define MAX_DIGITS 20
#define EIGHT_DIGITS 100000000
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

/* The eight digits of @value, as bytes from 0 to 9 in the order that they are stored in. Each
 * multiplication divides all the lanes at once: by 100, and then by 10.
 */
static uint64_t spread_digits(uint64_t value)
{
	uint64_t fours = value / 10000 | value % 10000 << 32;
	uint64_t hundreds = fours * 10486 >> 20 & 0x7f0000007f;
	uint64_t pairs = hundreds | (fours - hundreds * 100) << 16;
	uint64_t tens = pairs * 103 >> 10 & 0x000f000f000f000f;

	return tens | (pairs - tens * 10) << 8;
}

static char *put_digits(char *out, uint64_t digits, unsigned int skipped)
{
	digits = htole64((digits | 0x3030303030303030) >> 8 * skipped);
	memcpy(out, &digits, sizeof(digits));
	return out + sizeof(digits) - skipped;
}

/* A trace is mostly numbers, and printf would take longer over them than all the rest. */
void json__put_unsigned(struct json *json, uint64_t value)
{
	char *out = json__room(json, MAX_DIGITS + sizeof(value));
	uint64_t groups[2], digits;
	size_t count = 0;

	for (; value >= EIGHT_DIGITS; value /= EIGHT_DIGITS)
		groups[count++] = value % EIGHT_DIGITS;
	digits = spread_digits(value);
	out = put_digits(out, digits, (unsigned int)__builtin_ctzll(digits | 1ULL << 56) / 8);
	while (count)
		out = put_digits(out, spread_digits(groups[--count]), 0);
	json->length = (size_t)(out - json->text);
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

static bool is_plain(unsigned char c)
{
	return c >= 0x20 && c < 0x7f && c != '"' && c != '\\';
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
	for (char c; (c = *text);) {
		if (is_plain((unsigned char)c)) {
			*out++ = c;
			text++;
		} else {
			/* A copy, so that @text can stay in a register. */
			const char *rest = text;

			out = put_unusual(out, &rest);
			text = rest;
		}
	}
	*out++ = '"';
	json->length = (size_t)(out - json->text);
}
