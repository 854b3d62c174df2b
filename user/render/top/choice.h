/* What the user of `top` has chosen to see, and what each key does to that. */
#pragma once

#include <wchar.h>

#include "render/top/board.h"

#define MAX_FILTER 64

enum row_order {
	BY_VERDICT,
	BY_RATE,
	BY_SIZE,
	ORDER_COUNT
};

enum top_page {
	PAGE_LIST,
	PAGE_DETAILS,
	PAGE_TOTALS,
	PAGE_HELP,
};

/* What only the tracer can do. */
enum request {
	REQUEST_QUIT = 1 << 0,
	REQUEST_INSPECTION = 1 << 1,
	REQUEST_SAVING = 1 << 2,
};

/* All zeroes is the start. */
struct choice {
	struct board *board;	       /* may be NULL */
	const struct board_row **rows; /* those of it that pass the filter, in order */
	size_t row_count;
	size_t selected;
	size_t first; /* the first line in view, on any page. Drawing keeps it within range. */
	size_t page_lines;
	enum top_page page;
	enum row_order order;
	wchar_t filter[MAX_FILTER + 1];
	bool is_typing, is_paused;
	bool has_moved; /* until then, the selection stays at the top whatever rises to it */
};

/* Takes @board over. The selection stays on its row. */
void choice__show(struct choice *choice, struct board *board);
/* @key is a character, or with @is_special, one of curses' KEY_ codes. Returns any requests. */
unsigned int choice__take_key(struct choice *choice, wint_t key, bool is_special);
void choice__clear(struct choice *choice);
