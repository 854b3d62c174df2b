#include "render/top/draw.h"

#include <curses.h>
#include <langinfo.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "util/mem.h"
#include "util/text.h"

#define MAX_CONCLUSION_LINES 4
/* Below this, the list leaves out the process and the device, which Enter gives. */
#define WIDE_COLUMNS 110
#define CHANGE_SIZE (BYTES_TEXT_SIZE + 1)

enum {
	PAIR_ALARM = 1,
	PAIR_CALM,
};

static const char help[] =
	"Up, Down, PgUp, PgDn, Home, End   move\n"
	"Enter   the whole path and stack of a row, and why it has its verdict\n"
	"o       order by verdict, by growth a second, or by size\n"
	"/       show only the rows that mention a text; Esc shows all again\n"
	"t       the totals of every process and device\n"
	"p       pause the screen; tracing goes on\n"
	"i       inspect the processes now\n"
	"s       save the trace, from its start, when top ends\n"
	"q       stop tracing and leave; the processes run on\n"
	"\n"
	"A row without a verdict is memory that an inspection found, and that is no suspect.\n";

void draw__prepare(void)
{
	if (!has_colors() || *(getenv("NO_COLOR") ?: "") || start_color() == ERR ||
	    use_default_colors() == ERR)
		return;
	init_pair(PAIR_ALARM, COLOR_RED, -1);
	init_pair(PAIR_CALM, COLOR_GREEN, -1);
}

/* The next character of @text, or '?' for one that this terminal cannot show. */
static wchar_t next_character(const char **text)
{
	mbstate_t state = { 0 };
	wchar_t character;
	size_t size = mbrtowc(&character, *text, MB_CUR_MAX, &state);

	*text += size && size <= MB_CUR_MAX ? size : 1;
	return size <= MB_CUR_MAX && wcwidth(character) >= 0 ? character : L'?';
}

/* Where the part of @text ends that fits in @columns, or its first line if that is shorter. */
static const char *fit(const char *text, int columns)
{
	for (const char *next = text; *next && *next != '\n'; text = next) {
		columns -= wcwidth(next_character(&next));
		if (columns < 0)
			break;
	}
	return text;
}

static void put_part(int line, const char *text, const char *end, attr_t style)
{
	attrset(style);
	mvhline(line, 0, ' ' | style, COLS);
	while (text < end) {
		wchar_t character = next_character(&text);

		addnwstr(&character, 1);
	}
	attrset(A_NORMAL);
}

static void put(int line, const char *text, attr_t style)
{
	if (line >= 0 && line < LINES)
		put_part(line, text, fit(text, COLS), style);
}

/* Frees @text. */
static void put_made(int line, char *text, attr_t style)
{
	put(line, text, style);
	free(text);
}

/* Breaks @text into lines, leaves out @skipped of them, and shows up to @room from @top on. Returns
 * how many there are.
 */
static size_t put_wrapped(int top, size_t room, const char *text, size_t skipped, attr_t style)
{
	size_t count = 0;

	for (; *text; count++) {
		const char *end = fit(text, MAX(COLS, 2)),
			   *space = memrchr(text, ' ', (size_t)(end - text));

		if (*end && *end != '\n' && *end != ' ' && space > text + strspn(text, " "))
			end = space;
		if (count >= skipped && count - skipped < room)
			put_part(top + (int)(count - skipped), text, end, style);
		text = end + (*end == ' ' || *end == '\n');
	}
	return count;
}

static void put_scrolled(struct choice *choice, int top, const char *text)
{
	size_t count = put_wrapped(top, 0, text, 0, A_NORMAL);

	choice->first = MIN(choice->first, count - MIN(count, choice->page_lines));
	put_wrapped(top, choice->page_lines, text, choice->first, A_NORMAL);
}

static const char *format_change(char text[CHANGE_SIZE], double bytes)
{
	if (fabs(bytes) < 1)
		return "-";
	text[0] = bytes < 0 ? '-' : '+';
	format_bytes(text + 1, to_whole(fabs(bytes)));
	return text;
}

static void print_trend(FILE *out, const uint8_t trend[TREND_POINTS])
{
	bool has_blocks = !strcmp(nl_langinfo(CODESET), "UTF-8");

	for (size_t i = 0; i < TREND_POINTS; i++)
		if (has_blocks)
			fprintf(out, "%lc", (wint_t)(0x2581 + trend[i]));
		else
			fputc("_.-~=+*#"[trend[i]], out);
}

static void put_total(int line, const struct board_total *total)
{
	char bytes[BYTES_TEXT_SIZE], change[2][CHANGE_SIZE], device[DEVICE_NAME_SIZE], *text;
	const char *end = fit(total->comm, 12);
	size_t size;
	FILE *out = xmemstream(&text, &size);

	fprintf(out, "%7d %-12.*s %-7s %11s %12s %12s ", total->pid, (int)(end - total->comm),
		total->comm, device_name(device, total->device), format_bytes(bytes, total->bytes),
		format_change(change[0], (double)total->change),
		format_change(change[1], total->bytes_per_second));
	print_trend(out, total->trend);
	if (total->limit)
		fprintf(out, "  of %s", format_bytes(bytes, total->limit));
	if (total->part)
		fprintf(out, "  mostly %s", total->part);
	fclose(out);
	put_made(line, text, A_NORMAL);
}

/* Returns the line after them. */
static int put_totals(const struct board *board, int line, size_t first, size_t room)
{
	size_t left = board->total_count - first, shown = left <= room ? left : room - 1;

	put_made(line++,
		 xasprintf("%7s %-12s %-7s %11s %12s %12s TREND", "PID", "COMMAND", "DEVICE", "NOW",
			   "CHANGE", "A SECOND"),
		 A_REVERSE);
	for (size_t i = first; i < first + shown; i++)
		put_total(line++, &board->totals[i]);
	if (shown < left)
		put_made(line++,
			 xasprintf("%7s and %zu more%s", "", left - shown,
				   first ? "" : "; t lists all"),
			 A_NORMAL);
	return line;
}

/* The end of a path and the line after it say most, so a title that is too long loses its start. */
static const char *shorten(const char *title, int columns)
{
	while (*fit(title, MAX(columns, 0)))
		next_character(&title);
	return title;
}

static void put_row(int line, const struct board_row *row, bool is_selected)
{
	char bytes[BYTES_TEXT_SIZE], change[2][CHANGE_SIZE], device[DEVICE_NAME_SIZE],
		more[64] = "", start[128];
	attr_t style = row->is_alarming ? A_BOLD | COLOR_PAIR(PAIR_ALARM) : A_NORMAL;
	const char *title;
	int columns;

	if (COLS >= WIDE_COLUMNS)
		snprintf(more, sizeof(more), " %12s %7d %-7s",
			 format_change(change[1], (double)row->grown_bytes), row->pid,
			 device_name(device, row->device));
	columns = COLS - snprintf(start, sizeof(start), "%c%-13s %12s %11s%s ",
				  is_selected ? '>' : ' ', row->verdict ?: "",
				  format_change(change[0], row->bytes_per_second),
				  format_bytes(bytes, row->bytes), more);
	title = *fit(row->title, columns) ? shorten(row->title, columns - 3) : row->title;
	put_made(line, xasprintf("%s%s%s", start, title == row->title ? "" : "...", title),
		 is_selected ? style | A_BOLD | A_UNDERLINE : style);
}

static void put_rows(struct choice *choice, int line)
{
	put_made(line++,
		 xasprintf(" %-13s %12s %11s%s HOLDER AND LINE",
			   choice->order == BY_VERDICT ? "VERDICT*" : "VERDICT",
			   choice->order == BY_RATE ? "A SECOND*" : "A SECOND",
			   choice->order == BY_SIZE ? "NOW*" : "NOW",
			   COLS >= WIDE_COLUMNS ? "        GROWN     PID DEVICE " : ""),
		 A_REVERSE);
	choice->page_lines = (size_t)MAX(LINES - 2 - line, 1);
	choice->first = MIN(choice->first, choice->selected);
	if (choice->selected >= choice->first + choice->page_lines)
		choice->first = choice->selected + 1 - choice->page_lines;
	for (size_t i = choice->first;
	     i < MIN(choice->row_count, choice->first + choice->page_lines); i++)
		put_row(line++, choice->rows[i], i == choice->selected);
	if (!choice->row_count)
		put(line, choice->filter[0] ? " No row mentions that." : " Nothing yet.", A_NORMAL);
}

static void put_list(struct choice *choice)
{
	const struct board *board = choice->board;
	size_t room = (size_t)MIN(MAX_CONCLUSION_LINES, LINES / 6);
	attr_t style = board->result == RESULT_LEAK    ? A_BOLD | COLOR_PAIR(PAIR_ALARM) :
		       board->result == RESULT_NO_LEAK ? COLOR_PAIR(PAIR_CALM) :
							 A_NORMAL;
	int line = 1 + (int)room;

	/* The lines below stay where they are while the conclusion changes. */
	put_wrapped(1, room, board->conclusion, 0, style);
	if (board->total_count && LINES >= 12)
		line = put_totals(board, line, 0, (size_t)LINES / 5);
	put_rows(choice, line);
}

static void put_page(struct choice *choice)
{
	const struct board *board = choice->board;

	choice->page_lines = (size_t)MAX(LINES - 4, 2);
	if (choice->page == PAGE_HELP) {
		put_scrolled(choice, 2, help);
	} else if (!board) {
		put(2, "Attaching...", A_NORMAL);
	} else if (choice->page == PAGE_DETAILS) {
		put_scrolled(choice, 2, choice->rows[choice->selected]->details);
	} else if (choice->page == PAGE_TOTALS) {
		choice->first = MIN(choice->first, board->total_count - MIN(board->total_count,
									    choice->page_lines));
		put_totals(board, 1, choice->first, choice->page_lines);
	} else {
		put_list(choice);
	}
}

static char *describe_keys(const struct choice *choice, bool is_live)
{
	if (choice->is_typing)
		return xasprintf("Filter: %ls_   (Enter keeps it, Esc drops it)", choice->filter);
	if (choice->page != PAGE_LIST)
		return xstrdup("Esc back  Up/Down scroll  q quit");
	if (choice->filter[0])
		return xasprintf("Only \"%ls\": Esc shows all  Enter details  q quit",
				 choice->filter);
	return xasprintf("Enter details  o order  / filter  %s? help  q quit",
			 is_live ? "p pause  i inspect  s save  " : "");
}

void draw(struct choice *choice, const char *message, bool is_live)
{
	erase();
	put_page(choice);
	put_made(0,
		 xasprintf("memscope-bpf top  %s%s", choice->is_paused ? "PAUSED  " : "",
			   choice->board ? choice->board->status : ""),
		 A_BOLD);
	if (*message)
		put(LINES - 2, message, A_BOLD);
	put_made(LINES - 1, describe_keys(choice, is_live), A_REVERSE);
	refresh();
}
