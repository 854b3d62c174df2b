#include "render/top/choice.h"

#include <curses.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wctype.h>

#include "util/mem.h"

#define CONTROL(letter) ((letter)&0x1f)
#define ESCAPE 27
#define DELETE 127

static int compare_rows(const void *left, const void *right, void *order)
{
	const struct board_row *a = *(void *const *)left, *b = *(void *const *)right;
	int result = 0;

	if (*(enum row_order *)order == BY_RATE)
		result = ORDER(b->bytes_per_second, a->bytes_per_second);
	else if (*(enum row_order *)order == BY_SIZE)
		result = ORDER(b->bytes, a->bytes);
	return result ?: ORDER(a->rank, b->rank);
}

static bool is_same(const struct board_row *a, const struct board_row *b)
{
	return a->pid == b->pid && a->device == b->device && !strcmp(a->title, b->title);
}

/* Lists the rows of @board, and selects the one that is selected now if it is among them. */
static void list_rows(struct choice *choice, const struct board *board)
{
	const struct board_row *was =
		choice->has_moved && choice->row_count ? choice->rows[choice->selected] : NULL;
	char filter[MAX_FILTER * MB_LEN_MAX + 1] = "";

	wcstombs(filter, choice->filter, sizeof(filter) - 1);
	choice->rows = xreallocarray(choice->rows, board->row_count + 1, sizeof(void *));
	choice->row_count = choice->selected = 0;
	for (const struct board_row *row = board->rows; row < board->rows + board->row_count; row++)
		if (strcasestr(row->title, filter) || strcasestr(row->details, filter))
			choice->rows[choice->row_count++] = row;
	qsort_r(choice->rows, choice->row_count, sizeof(void *), compare_rows, &choice->order);
	for (size_t i = choice->row_count; was && i--;)
		if (is_same(was, choice->rows[i]))
			choice->selected = i;
}

void choice__show(struct choice *choice, struct board *board)
{
	list_rows(choice, board);
	board__free(choice->board);
	choice->board = board;
}

static void list_anew(struct choice *choice)
{
	choice->has_moved = false;
	if (choice->board)
		list_rows(choice, choice->board);
}

static void type(struct choice *choice, wint_t key)
{
	size_t length = wcslen(choice->filter);

	if (key == ESCAPE)
		choice->filter[0] = 0;
	else if (key == DELETE || key == CONTROL('H'))
		choice->filter[length ? length - 1 : 0] = 0;
	else if (iswprint(key) && length < MAX_FILTER)
		wmemcpy(choice->filter + length, (const wchar_t[]){ (wchar_t)key, 0 }, 2);
	choice->is_typing = key != ESCAPE && key != '\n';
	list_anew(choice);
}

static void move_by(struct choice *choice, long lines)
{
	size_t *line = choice->page == PAGE_LIST ? &choice->selected : &choice->first;

	*line = (size_t)MAX(0, (long)*line + lines);
	choice->selected = MIN(choice->selected, choice->row_count ? choice->row_count - 1 : 0);
	choice->has_moved |= choice->page == PAGE_LIST;
}

/* The key of a page also leads back from it. */
static void turn_to(struct choice *choice, enum top_page page)
{
	if (page == PAGE_DETAILS && (choice->page != PAGE_LIST || !choice->row_count))
		page = PAGE_LIST;
	choice->page = page == choice->page ? PAGE_LIST : page;
	choice->first = 0;
}

static wint_t as_character(wint_t special)
{
	static const wint_t pairs[][2] = {
		{ KEY_UP, 'k' },
		{ KEY_DOWN, 'j' },
		{ KEY_PPAGE, CONTROL('B') },
		{ KEY_NPAGE, CONTROL('F') },
		{ KEY_HOME, 'g' },
		{ KEY_END, 'G' },
		{ KEY_ENTER, '\n' },
		{ KEY_BACKSPACE, DELETE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		if (pairs[i][0] == special)
			return pairs[i][1];
	return 0;
}

static void navigate(struct choice *choice, wint_t key)
{
	switch (key) {
	case 'j':
	case 'k':
		move_by(choice, key == 'j' ? 1 : -1);
		break;
	case CONTROL('F'):
	case CONTROL('B'):
		move_by(choice, (long)choice->page_lines * (key == CONTROL('F') ? 1 : -1));
		break;
	case 'G':
	case 'g':
		move_by(choice, key == 'G' ? INT_MAX : -INT_MAX);
		break;
	case '\n':
		turn_to(choice, PAGE_DETAILS);
		break;
	case 't':
		turn_to(choice, PAGE_TOTALS);
		break;
	case '?':
		turn_to(choice, PAGE_HELP);
		break;
	case ESCAPE:
		if (choice->page == PAGE_LIST)
			type(choice, key);
		turn_to(choice, PAGE_LIST);
		break;
	case '/':
		turn_to(choice, PAGE_LIST);
		choice->is_typing = true;
		break;
	case 'o':
		turn_to(choice, PAGE_LIST);
		choice->order = (choice->order + 1) % ORDER_COUNT;
		list_anew(choice);
		break;
	case 'p':
	case ' ':
		choice->is_paused = !choice->is_paused;
		break;
	default:
		break;
	}
}

unsigned int choice__take_key(struct choice *choice, wint_t key, bool is_special)
{
	if (is_special && choice->is_typing && key != KEY_BACKSPACE && key != KEY_ENTER)
		return 0;
	key = is_special ? as_character(key) : key == '\r' ? '\n' : key;
	if (key == CONTROL('C') || (key == 'q' && !choice->is_typing))
		return REQUEST_QUIT;
	if (choice->is_typing)
		type(choice, key);
	else if (key == 'i' || key == 's')
		return key == 'i' ? REQUEST_INSPECTION : REQUEST_SAVING;
	else
		navigate(choice, key);
	return 0;
}

void choice__clear(struct choice *choice)
{
	board__free(choice->board);
	free(choice->rows);
}
