#include "trace/attrs.h"

#include <assert.h>
#include <string.h>

#include "util/numbers.h"

const struct attrs no_attrs;

static struct attr *add(struct attrs *attrs, const char *key, enum attr_type type)
{
	struct attr *attr = &attrs->items[attrs->count];

	assert(attrs->count < MAX_ATTRS);
	attrs->count++;
	attr->key = key;
	attr->type = type;
	return attr;
}

void attrs__null(struct attrs *attrs, const char *key)
{
	add(attrs, key, ATTR_NULL);
}

void attrs__unsigned(struct attrs *attrs, const char *key, uint64_t value)
{
	add(attrs, key, ATTR_UNSIGNED)->as_unsigned = value;
}

void attrs__signed(struct attrs *attrs, const char *key, int64_t value)
{
	add(attrs, key, ATTR_SIGNED)->as_signed = value;
}

void attrs__time(struct attrs *attrs, const char *key, uint64_t time_ns)
{
	add(attrs, key, ATTR_TIME)->as_unsigned = time_ns;
}

void attrs__if_known(struct attrs *attrs, const char *key, uint64_t value, bool is_known)
{
	add(attrs, key, is_known ? ATTR_UNSIGNED : ATTR_NULL)->as_unsigned = value;
}

void attrs__address(struct attrs *attrs, const char *key, uint64_t address)
{
	add(attrs, key, address ? ATTR_ADDRESS : ATTR_NULL)->as_unsigned = address;
}

void attrs__text(struct attrs *attrs, const char *key, const char *text)
{
	if (text)
		add(attrs, key, ATTR_TEXT)->as_text = text;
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

bool attr__number(const struct attr *attr, uint64_t *value)
{
	if (attr->type == ATTR_TEXT)
		return is_hex(attr->as_text) && parse_number(attr->as_text, value);
	if (attr->type == ATTR_NULL || (attr->type == ATTR_SIGNED && attr->as_signed < 0))
		return false;
	*value = attr->as_unsigned;
	return true;
}

const struct attr *attr_list__find(const struct attr_list *list, const char *key)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].key[0] == key[0] && !strcmp(list->items[i].key, key))
			return &list->items[i];
	return NULL;
}

bool attr_list__number(const struct attr_list *list, const char *key, uint64_t *value)
{
	const struct attr *attr = attr_list__find(list, key);

	return attr && attr__number(attr, value);
}

const char *attr_list__text(const struct attr_list *list, const char *key)
{
	const struct attr *attr = attr_list__find(list, key);

	return attr && attr->type == ATTR_TEXT ? attr->as_text : NULL;
}
