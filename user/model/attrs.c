#include <assert.h>

#include "model/trace.h"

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

void attrs__text(struct attrs *attrs, const char *key, const char *text)
{
	if (text)
		add(attrs, key, ATTR_TEXT)->as_text = text;
}

void attrs__describe_block(struct attrs *attrs, const struct block *block)
{
	const struct block_kind *kind = block->kind;

	attrs__text(attrs, "space", kind->space);
	attrs__unsigned(attrs, "requested_size", block->requested_size);
	attrs__text(attrs, "owner", kind->owner);
	attrs__text(attrs, "page_type", kind->page_type);
	attrs__text(attrs, "alloc_type", kind->alloc_type);
	if (kind->host_device != NO_DEVICE)
		attrs__signed(attrs, "host_device", kind->host_device);
}
