#include "formats/read/dump.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/insight_names.h"
#include "formats/read/dump_cells.h"
#include "formats/read/spool.h"
#include "formats/read/values.h"
#include "util/mem.h"

/* Dumps of spring 2025 hold microseconds whatever their header says. As nanoseconds, these would
 * be dates before 1974.
 */
#define FIRST_MICROSECOND 1000000000000000ULL
#define LAST_MICROSECOND 9000000000000000ULL
#define EXACT_FLOAT_DIGITS 15

static const char *const column_names[DUMP_COLUMN_COUNT] = {
	"ID",	     "Event",	      "Event Type",  "Name", "Timestamp(ns)",	   "Process Id",
	"Thread Id", "Device Id",     "Ptr",	     "Attr", "Call Stack(Python)", "Call Stack(C)",
	"FuncInfo",  "StartTime(ns)", "EndTime(ns)",
};

struct dump {
	struct source source;
	struct catalog *catalog;
	struct spool *spool;
	struct json_line *json;
	struct intern stack_texts; /* each followed by its stack */
	struct table last_traced;  /* by pid, the time of its last real memory row or start */
	struct record previous;
	struct attr attrs[MAX_SAVED_ATTRS];
	char problem[256];
};

struct row {
	struct dump *dump;
	char *cells[DUMP_COLUMN_COUNT];
	char empty[1];
	const char *problem; /* the first */
};

/* Spellings differ in case, spaces and the unit: "Timestamp(us)", "eventType". */
static void simplify(const char *name, char *simple, size_t size)
{
	size_t length = 0;

	for (; *name && length + 1 < size; name++) {
		if (!strcasecmp(name, "(ns)") || !strcasecmp(name, "(us)"))
			break;
		if (isalnum((unsigned char)*name))
			simple[length++] = (char)tolower((unsigned char)*name);
	}
	simple[length] = '\0';
}

const char *dump_layout__init(struct dump_layout *layout, char *const *names, size_t count)
{
	const unsigned int of_spans = 1U << DUMP_START | 1U << DUMP_END | 1U << DUMP_PID;
	const unsigned int of_events = (1U << DUMP_PYTHON_STACK) - 1;
	char wanted[32], given[32];

	for (size_t column = 0; column < DUMP_COLUMN_COUNT; column++) {
		layout->cells[column] = -1;
		simplify(column_names[column], wanted, sizeof(wanted));
		for (size_t i = count; i--;) {
			simplify(names[i], given, sizeof(given));
			if (!strcmp(wanted, given))
				layout->cells[column] = (int)i;
		}
	}
	for (size_t column = 0; column < DUMP_COLUMN_COUNT; column++)
		if ((layout->cells[DUMP_FUNCTION] < 0 ? of_events : of_spans) & 1U << column &&
		    layout->cells[column] < 0)
			return column_names[column];
	return NULL;
}

static void complain(struct row *row, enum dump_column column, const char *problem)
{
	if (row->problem)
		return;
	snprintf(row->dump->problem, sizeof(row->dump->problem), "%s '%.40s' %s",
		 column_names[column], row->cells[column], problem);
	row->problem = row->dump->problem;
}

static bool is_absent(const char *cell)
{
	return !*cell || !strcasecmp(cell, "N/A");
}

static uint64_t number(struct row *row, enum dump_column column, uint64_t limit)
{
	char *cell = row->cells[column], *point = strchr(cell, '.');
	uint64_t value;

	/* pandas writes a column that has gaps as floats. */
	if (point && point - cell <= EXACT_FLOAT_DIGITS && !strcmp(point, ".0"))
		*point = '\0';
	if (parse_number(cell, &value) && value <= limit)
		return value;
	complain(row, column,
		 isdigit((unsigned char)*cell) && strpbrk(cell, ".,+ ") ?
			 "was rounded or reformatted, as a spreadsheet does; use the original "
			 "file, or import this column as text" :
			 "is not a whole number within range; mend or delete the row");
	return 0;
}

static uint64_t optional_number(struct row *row, enum dump_column column, uint64_t limit)
{
	return is_absent(row->cells[column]) ? 0 : number(row, column, limit);
}

static uint64_t in_ns(uint64_t time)
{
	return time >= FIRST_MICROSECOND && time <= LAST_MICROSECOND ? time * 1000 : time;
}

/* The database keeps the quotes that the CSV would have. */
static char *unquoted(char *cell)
{
	size_t length = strlen(cell += strspn(cell, " "));

	while (length && cell[length - 1] == ' ')
		cell[--length] = '\0';
	if (length < 2 || cell[0] != '"' || cell[length - 1] != '"')
		return cell;
	cell[length - 1] = '\0';
	return cell + 1;
}

static const struct saved_stack *stack_of(struct row *row)
{
	char *native = row->cells[DUMP_NATIVE_STACK], *python = row->cells[DUMP_PYTHON_STACK];
	const void *stack = NULL;
	char *both, *entry;
	bool is_new;

	if (is_absent(native) && is_absent(python))
		return NULL;
	both = xasprintf("%zu %s%s", strlen(native), native, python);
	entry = intern__bytes(&row->dump->stack_texts, both, strlen(both), sizeof(stack), &is_new);
	entry += strlen(both);
	free(both);
	if (is_new) {
		stack = dump_cells__stack(row->dump->catalog,
					  is_absent(native) ? row->empty : native,
					  is_absent(python) ? row->empty : python);
		memcpy(entry, &stack, sizeof(stack));
	}
	memcpy(&stack, entry, sizeof(stack));
	return stack;
}

static bool is_synthetic(const struct record *record)
{
	const char *shadow = saved_attrs__text(&record->attrs, "shadow");

	return shadow && !strcasecmp(shadow, "true");
}

static void note_traced(struct dump *dump, const struct record *record)
{
	uint64_t *last = table__get(&dump->last_traced, (uint64_t)record->pid);

	if (!last) {
		last = xcalloc(1, sizeof(*last));
		table__put(&dump->last_traced, (uint64_t)record->pid, last);
	}
	if (record->time_ns > *last)
		*last = record->time_ns;
}

static void decode_attrs(struct row *row, struct record *record)
{
	struct dump *dump = row->dump;
	bool is_malloc = !strcmp(record->event, "MALLOC"), is_free = !strcmp(record->event, "FREE");
	struct attr *size;

	record->attrs.items = dump->attrs;
	if (!is_absent(row->cells[DUMP_ATTR]) &&
	    !dump_cells__attrs(dump->json, row->cells[DUMP_ATTR], dump->attrs,
			       &record->attrs.count))
		complain(row, DUMP_ATTR, "is not {key:value,...}; mend or delete the row");
	size = (struct attr *)saved_attrs__find(&record->attrs, "size");
	if (is_free && size && size->type == ATTR_SIGNED)
		*size = (struct attr){ size->key, ATTR_UNSIGNED,
				       .as_unsigned = -size->as_unsigned };
	if (is_malloc && (!size || size->type != ATTR_UNSIGNED))
		complain(row, DUMP_EVENT,
			 "needs a whole number as its size; mend or delete the row");
	if (is_malloc || is_free)
		record->address = number(row, DUMP_PTR, UINT64_MAX);
	if (((is_malloc || is_free) && !is_synthetic(record)) ||
	    !strcmp(record->type, "START_TRACE"))
		note_traced(dump, record);
}

static const char *upper_case(struct catalog *catalog, char *text)
{
	for (char *c = text; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	return catalog__text(catalog, text);
}

static void decode_device(struct row *row, struct record *record)
{
	const char *device = row->cells[DUMP_DEVICE];

	record->is_on_host = !strcasecmp(device, "cpu") || !strcasecmp(device, "host");
	if (!strcasecmp(device, "unknown") ||
	    (is_absent(device) && !strcmp(record->event, "MALLOC")))
		record->device = UNKNOWN_DEVICE;
	else if (record->is_on_host || is_absent(device))
		record->device = NO_DEVICE;
	else
		record->device = (int)number(row, DUMP_DEVICE, INT_MAX);
}

/* Gives a MALLOC or FREE of our export for Insight its own type and owner back. */
static void undo_alias(struct row *row, struct record *record)
{
	struct attr *owner = (struct attr *)saved_attrs__find(&record->attrs, "owner");
	const char *type = saved_attrs__text(&record->attrs, "pool");
	size_t length = strlen(INSIGHT_ALIAS_OWNER_PREFIX);

	if (!type && !strcmp(record->event, "MALLOC"))
		complain(row, DUMP_DEVICE, "is not a device; mend or delete the row");
	if (!type || strcmp(record->type, INSIGHT_ALIAS_TYPE) != 0)
		return;
	record->type = catalog__text(row->dump->catalog, type);
	if (owner && owner->type == ATTR_TEXT &&
	    !strncmp(owner->as_text, INSIGHT_ALIAS_OWNER_PREFIX, length))
		owner->as_text += length;
}

static void decode_event(struct row *row, struct record *record)
{
	char *device = row->cells[DUMP_DEVICE], *alias = strchr(device, INSIGHT_ALIAS_SEPARATOR);

	if (alias && alias > device)
		*alias = '\0';
	record->kind = RECORD_EVENT;
	record->number = number(row, DUMP_ID, INT64_MAX);
	record->event = upper_case(row->dump->catalog, row->cells[DUMP_EVENT]);
	record->type = catalog__text(row->dump->catalog, row->cells[DUMP_TYPE]);
	record->name = is_absent(row->cells[DUMP_NAME]) ? NULL : row->cells[DUMP_NAME];
	record->time_ns = in_ns(number(row, DUMP_TIME, INT64_MAX));
	decode_device(row, record);
	record->address = optional_number(row, DUMP_PTR, UINT64_MAX);
	record->stack = stack_of(row);
	if (!*record->event || record->event[strspn(record->event, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")])
		complain(row, DUMP_EVENT, "is not the name of an event; mend or delete the row");
	if (!*record->type && !strcmp(record->event, "MALLOC"))
		complain(row, DUMP_TYPE, "is empty; mend or delete the row");
	decode_attrs(row, record);
	if (alias)
		undo_alias(row, record);
}

int dump__add_row(struct dump *dump, const struct dump_layout *layout, char *const *cells,
		  const char **problem)
{
	struct row row = { .dump = dump };
	struct record record = { 0 };

	for (size_t column = 0; column < DUMP_COLUMN_COUNT; column++)
		row.cells[column] = layout->cells[column] < 0 ?
					    row.empty :
					    unquoted(cells[layout->cells[column]]);
	record.pid = (pid_t)optional_number(&row, DUMP_PID, INT_MAX);
	/* Python's thread ids are addresses; their low bits tell them apart. */
	record.tid = (pid_t)(optional_number(&row, DUMP_TID, UINT64_MAX) % INT_MAX);
	if (layout->cells[DUMP_FUNCTION] < 0) {
		decode_event(&row, &record);
	} else {
		record.kind = RECORD_SPAN;
		record.name = row.cells[DUMP_FUNCTION];
		record.time_ns = record.start_ns =
			in_ns(optional_number(&row, DUMP_START, INT64_MAX));
		record.end_ns = in_ns(optional_number(&row, DUMP_END, INT64_MAX));
		if (!record.start_ns && !row.problem)
			return 0;
	}
	*problem = row.problem;
	return row.problem ? -EINVAL : spool__add(dump->spool, &record, record.number);
}

/* Rows without a device are copied into the file of every device, and `export` writes a mark once
 * for each device.
 */
static bool is_repeat(const struct record *a, const struct record *b)
{
	return a->kind == RECORD_EVENT && a->time_ns == b->time_ns && a->number == b->number &&
	       a->pid == b->pid && a->event == b->event && a->type == b->type &&
	       a->address == b->address &&
	       ((a->device == NO_DEVICE && b->device == NO_DEVICE) || !strcmp(a->type, "Mark"));
}

static int next(struct source *source, const struct record **result)
{
	struct dump *dump = (struct dump *)source;
	const uint64_t *last_traced;
	struct record *record;
	int err;

	do {
		err = spool__next(dump->spool, &record);
	} while (record && is_repeat(record, &dump->previous));
	*result = record;
	if (!record)
		return err;
	dump->previous = *record;
	if (record->kind != RECORD_EVENT || !is_synthetic(record) ||
	    strcmp(record->event, "FREE") != 0)
		return 0;
	/* msMemScope invents a FREE for what is live at exit, and for a free that it missed. */
	last_traced = table__get(&dump->last_traced, (uint64_t)record->pid);
	record->kind = RECORD_BLOCK_END;
	record->state = last_traced && record->time_ns <= *last_traced ? BLOCK_UNKNOWN : BLOCK_LIVE;
	return 0;
}

static void free_dump(struct source *source)
{
	struct dump *dump = (struct dump *)source;

	spool__free(dump->spool);
	json_line__free(dump->json);
	intern__clear(&dump->stack_texts);
	table__clear(&dump->last_traced, free);
	free(dump);
}

struct dump *dump__new(struct catalog *catalog)
{
	struct dump *dump = xcalloc(1, sizeof(*dump));

	dump->source = (struct source){
		.next = next, .free = free_dump, .run.is_msmemscope = true, .is_complete = true
	};
	dump->catalog = catalog;
	dump->json = json_line__new();
	dump->spool = spool__new();
	return dump;
}

struct source *dump__source(struct dump *dump)
{
	return &dump->source;
}
