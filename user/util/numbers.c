#include "util/numbers.h"

#include <string.h>

#define SAFE_DIGITS 19
#define MAX_HEX_DIGITS 16

bool parse_decimal(const char *text, size_t length, uint64_t *value)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < length; i++) {
		unsigned int digit = (unsigned char)text[i] - '0';

		if (digit > 9 || (i >= SAFE_DIGITS && sum > (UINT64_MAX - digit) / 10))
			return false;
		sum = sum * 10 + digit;
	}
	*value = sum;
	return length > 0;
}

static bool parse_hex(const char *text, uint64_t *value)
{
	uint64_t sum = 0;
	size_t length = 0;

	for (; text[length]; length++) {
		unsigned int digit = (unsigned char)text[length] - '0';
		unsigned int letter = ((unsigned char)text[length] | 0x20U) - 'a';

		if (digit > 9 && letter > 5)
			return false;
		sum = sum << 4 | (digit > 9 ? letter + 10 : digit);
	}
	*value = sum;
	return length > 0 && length - strspn(text, "0") <= MAX_HEX_DIGITS;
}

bool is_hex(const char *text)
{
	return text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
}

bool parse_number(const char *text, uint64_t *value)
{
	return is_hex(text) ? parse_hex(text + 2, value) : parse_decimal(text, strlen(text), value);
}
