/* The keys and values under an event's or a block's `attr`. */
#pragma once

#include <stddef.h>

#include "trace/block.h"

#define MAX_ATTRS 16
#define MAX_OWNER_SIZE 1024

enum attr_type {
	ATTR_NULL,
	ATTR_UNSIGNED,
	ATTR_SIGNED,
	ATTR_TEXT, /* from a saved trace, also booleans, fractions, arrays and "0x…" addresses */
	ATTR_ADDRESS,
	ATTR_TIME,
};

struct attr {
	const char *key;
	enum attr_type type;
	union {
		uint64_t as_unsigned;
		int64_t as_signed;
		const char *as_text;
	};
};

struct attr_list {
	const struct attr *items;
	size_t count;
};

/* NULL if @key is absent. */
const struct attr *attr_list__find(const struct attr_list *list, const char *key);
/* Both are false unless it is a number from 0 up, or an address. */
bool attr_list__number(const struct attr_list *list, const char *key, uint64_t *value);
bool attr__number(const struct attr *attr, uint64_t *value);
/* NULL unless it is text. */
const char *attr_list__text(const struct attr_list *list, const char *key);

/* Makes @attr a number if all @length bytes of @text are a decimal integer that fits. */
bool parse_integer(const char *text, size_t length, struct attr *attr);

/* Room to build a list in. Set `count` to 0 first. */
struct attrs {
	size_t count;
	struct attr items[MAX_ATTRS];
	char owner[MAX_OWNER_SIZE];
};

extern const struct attrs no_attrs;

static inline struct attr_list attrs__list(const struct attrs *attrs)
{
	return (struct attr_list){ attrs->items, attrs->count };
}

void attrs__null(struct attrs *attrs, const char *key);
void attrs__unsigned(struct attrs *attrs, const char *key, uint64_t value);
void attrs__signed(struct attrs *attrs, const char *key, int64_t value);
void attrs__time(struct attrs *attrs, const char *key, uint64_t time_ns);
/* Gives null unless @is_known. */
void attrs__if_known(struct attrs *attrs, const char *key, uint64_t value, bool is_known);
/* 0 gives null. */
void attrs__address(struct attrs *attrs, const char *key, uint64_t address);
/* Adds nothing if @text is NULL. */
void attrs__text(struct attrs *attrs, const char *key, const char *text);
