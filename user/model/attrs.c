/* The keys and values under an event's or a block's `attr`. */
#include <assert.h>
#include <stdio.h>

#include "model/trace.h"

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

const char *block__owner(const struct block *block, char buffer[MAX_OWNER_SIZE])
{
	const struct block_kind *kind = block->kind;
	const char *labels = block->stack ? block->stack->labels : NULL;
	const char *ranges = block->label ? block->label->text : NULL;

	if (!labels && !ranges)
		return kind->owner;
	snprintf(buffer, MAX_OWNER_SIZE, "%s%s%s%s%s", kind->owner ?: kind->type, labels ? "@" : "",
		 labels ?: "", ranges ? "@" : "", ranges ?: "");
	return buffer;
}

void attrs__describe_block(struct attrs *attrs, const struct block *block)
{
	static const char *const permissions[] = { "", "r", "w", "rw", "s", "rs", "ws", "rws" };
	const struct block_kind *kind = block->kind;

	attrs__text(attrs, "space", kind->space);
	attrs__unsigned(attrs, "requested_size", block->requested_size);
	attrs__text(attrs, "owner", block__owner(block, attrs->owner));
	attrs__text(attrs, "page_type", kind->page_type);
	attrs__text(attrs, "alloc_type", kind->alloc_type);
	if (kind->host_device != NO_DEVICE)
		attrs__signed(attrs, "host_device", kind->host_device);
	if (kind->sample_bytes)
		attrs__unsigned(attrs, "weight", block__weight(block));
	if (block->step)
		attrs__unsigned(attrs, "step", block->step);
	if (block->parent_id)
		attrs__unsigned(attrs, "parent_id", block->parent_id);
	if (block->kernel_index)
		attrs__unsigned(attrs, "kernel_index", block->kernel_index);
	if (block->permissions)
		attrs__text(attrs, "permissions",
			    permissions[block->permissions & ~PERMISSIONS_KNOWN]);
}
