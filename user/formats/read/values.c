#include "formats/read/values.h"

#include <math.h>
#include <string.h>

#include "formats/reader.h"

#define SAFE_DIGITS 19
#define MAX_HEX_DIGITS 16

static bool parse_decimal(const char *text, size_t length, uint64_t *value)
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

static bool is_hex(const char *text)
{
	return text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
}

bool parse_number(const char *text, uint64_t *value)
{
	return is_hex(text) ? parse_hex(text + 2, value) : parse_decimal(text, strlen(text), value);
}

bool parse_integer(const char *text, size_t length, struct attr *attr)
{
	bool is_negative = length && text[0] == '-';
	uint64_t value;

	if (!parse_decimal(text + is_negative, length - is_negative, &value) ||
	    (is_negative && value > INT64_MAX))
		return false;
	attr->type = is_negative ? ATTR_SIGNED : ATTR_UNSIGNED;
	attr->as_unsigned = is_negative ? -value : value;
	return true;
}

bool attr_number(const struct attr *attr, uint64_t *value)
{
	if (attr->type == ATTR_UNSIGNED)
		*value = attr->as_unsigned;
	return attr->type == ATTR_UNSIGNED || (attr->type == ATTR_TEXT && is_hex(attr->as_text) &&
					       parse_hex(attr->as_text + 2, value));
}

const struct attr *saved_attrs__find(const struct saved_attrs *attrs, const char *key)
{
	for (size_t i = 0; i < attrs->count; i++)
		if (attrs->items[i].key[0] == key[0] && !strcmp(attrs->items[i].key, key))
			return &attrs->items[i];
	return NULL;
}

bool saved_attrs__number(const struct saved_attrs *attrs, const char *key, uint64_t *value)
{
	const struct attr *attr = saved_attrs__find(attrs, key);

	return attr && attr_number(attr, value);
}

const char *saved_attrs__text(const struct saved_attrs *attrs, const char *key)
{
	const struct attr *attr = saved_attrs__find(attrs, key);

	return attr && attr->type == ATTR_TEXT ? attr->as_text : NULL;
}

uint64_t to_bytes(double estimate)
{
	return estimate >= (double)INT64_MAX ? INT64_MAX :
	       estimate > 0		     ? (uint64_t)llround(estimate) :
					       0;
}
