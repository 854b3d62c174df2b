/* Where an analysis writes its answer, as tables. The views in render/ show them.
 *
 * Every row of a table gives the same keys in the same order. In text, a key is the heading of its
 * column, and a column or table that holds nothing is left out.
 */
#pragma once

#include "trace/stream.h"

enum cell_kind {
	CELL_COUNT,
	CELL_BYTES,
	CELL_CHANGE,   /* signed bytes */
	CELL_TIME,     /* on the stream's clock */
	CELL_DURATION, /* ns */
	CELL_ADDRESS,
	CELL_PERCENT, /* in millionths of the whole */
	CELL_FLAG,
	CELL_DEVICE,
	CELL_NULL,
	CELL_TEXT,
	CELL_NOTE,
	CELL_STACK,
	CELL_PORTIONS,
	CELL_PIDS,
	CELL_CONCLUSION,
};

struct portion {
	const char *name;
	int64_t bytes;
};

struct cell {
	const char *key;
	enum cell_kind kind;
	union {
		uint64_t number;
		const char *text; /* lasts only for the call */
		const struct stack *stack;
		const struct portion *portions;
		const pid_t *pids;
	};
	size_t count;	    /* of portions or pids */
	const char *result; /* of a conclusion, beside its text */
};

/* Embed it as the first member. Cells given before the first table are about the whole. */
struct view {
	void (*table)(struct view *view, const char *key, const char *title);
	void (*row)(struct view *view);
	void (*cell)(struct view *view, const struct cell *cell);
	/* Writes out the rest, and frees the view. */
	void (*finish)(struct view *view);
	bool is_for_programs; /* which want every row and cell, where a person wants what matters */
	size_t top;	      /* the most rows in a table, or 0 for all */
	const char *const *hidden_keys; /* of tables to leave out; ends in NULL, and may be NULL */
	bool is_hidden;
	size_t limit, in_group, left_out;
};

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
/* Nothing to show a person if 0, as with a loss or an error. */
void view__caveat(struct view *view, const char *key, enum cell_kind kind, uint64_t value);
/* NULL gives null. */
void view__text(struct view *view, const char *key, const char *text);
/* In JSON, the host and an unknown device are both null, as in a trace. */
void view__device(struct view *view, int device);
/* `device` and `event_type`. */
void view__pool(struct view *view, const struct pool *pool);
void view__pids(struct view *view, const char *key, const pid_t *pids, size_t count);
/* Before any other cell. In text, a paragraph. */
void view__conclusion(struct view *view, const char *result, const char *text);
/* In text, these go on lines of their own under the row. @text and @stack may be NULL. */
void view__portions(struct view *view, const char *key, const struct portion *portions,
		    size_t count);
void view__note(struct view *view, const char *key, const char *text);
void view__stack(struct view *view, const struct stack *stack);
