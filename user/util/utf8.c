#include "util/utf8.h"

#include <string.h>

#include "util/mem.h"

#define REPLACEMENT "\xef\xbf\xbd"

size_t utf8_decode(const char *text, uint32_t *code_point)
{
	static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	uint32_t value;
	size_t length;

	if (bytes[0] < 0x80) {
		*code_point = bytes[0];
		return 1;
	}
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;

	length = 2 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	value = bytes[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		/* The terminating NUL fails this test, so nothing past it is read. */
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		value = value << 6 | (bytes[i] & 0x3f);
	}
	if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
		return 0;
	*code_point = value;
	return length;
}

/* Up to the first stray byte, or the end. */
static size_t valid_length(const char *text)
{
	size_t at = 0, length;
	uint32_t code_point;

	while (text[at] && (length = utf8_decode(text + at, &code_point)))
		at += length;
	return at;
}

char *utf8_repaired(const char *text)
{
	char *copy, *end;

	if (!text[valid_length(text)])
		return NULL;
	copy = end = xcalloc(strlen(text) + 1, strlen(REPLACEMENT));
	for (;;) {
		size_t length = valid_length(text);

		end = mempcpy(end, text, length);
		if (!text[length])
			return copy;
		end = stpcpy(end, REPLACEMENT);
		text += length + 1;
	}
}
