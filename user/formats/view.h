/* An answer as tables, written once and shown either as text or as one JSON object.
 *
 * Every row of a table gives the same keys in the same order. In text, a key is the heading of its
 * column, and a column or table that holds nothing is left out.
 */
#pragma once

#include <stdio.h>

#include "formats/reader.h"

enum cell_kind {
	CELL_COUNT,
	CELL_BYTES,
	CELL_CHANGE,   /* signed bytes */
	CELL_TIME,     /* in text, seconds from the origin */
	CELL_DURATION, /* ns */
	CELL_ADDRESS,
	CELL_PERCENT, /* in millionths of the whole */
	CELL_FLAG
};

struct view;

/* A table shows at most @top rows, or all if that is 0. */
struct view *view__new(FILE *out, bool is_json, size_t top, uint64_t origin_ns);
/* Writes out the rest. */
void view__free(struct view *view);
void view__show_whole_stacks(struct view *view, bool whole);
bool view__is_json(const struct view *view);

/* Cells given before the first table are members of the object itself. */
void view__table(struct view *view, const char *key, const char *title);
/* Like view__table(), for rows that are in an order of their own and must all be shown. */
void view__whole_table(struct view *view, const char *key, const char *title);
/* Returns false if the table is full: give no cells then. */
bool view__row(struct view *view);
/* Lets the table take as many rows again, for the next pool. */
void view__next_group(struct view *view);

void view__number(struct view *view, const char *key, enum cell_kind kind, uint64_t value);
/* Null unless @is_known. */
void view__maybe(struct view *view, const char *key, enum cell_kind kind, uint64_t value,
		 bool is_known);
/* Nothing to show in text if 0, as with a loss or an error. */
void view__caveat(struct view *view, const char *key, enum cell_kind kind, uint64_t value);
/* NULL gives null. */
void view__text(struct view *view, const char *key, const char *text);
/* In JSON, the host and an unknown device are both null, as in a trace. */
void view__device(struct view *view, int device);
/* `device` and `event_type`. */
void view__pool(struct view *view, const struct saved_pool *pool);
/* In text, these two go on lines of their own under the row. @stack may be NULL. */
void view__note(struct view *view, const char *key, const char *text);
void view__stack(struct view *view, const struct saved_stack *stack);
