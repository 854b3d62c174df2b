#include "msmemscope/dump_cells.h"

#include <libiberty/demangle.h>
#include <stdlib.h>
#include <string.h>

#include "util/numbers.h"

#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_ "
#define MAX_MANGLED_BYTES 1024

/* Values hold commas too, as in shape:(2,3): only one that a key and a colon follow ends a pair. */
static char *end_of_pair(char *value)
{
	char *comma = strchr(value, ',');

	while (comma && comma[1 + strspn(comma + 1, KEY_CHARACTERS)] != ':')
		comma = strchr(comma + 1, ',');
	return comma;
}

static bool split_pairs(char *text, struct attr *attrs, size_t *count)
{
	for (char *next; text && *text && *count < MAX_SAVED_ATTRS; text = next) {
		char *value = strchr(text, ':');

		if (!value)
			return false;
		*value++ = '\0';
		next = end_of_pair(value);
		if (next)
			*next++ = '\0';
		attrs[(*count)++] = (struct attr){ text + strspn(text, " "), ATTR_TEXT,
						   .as_text = value + strspn(value, " ") };
	}
	return true;
}

bool dump_cells__attrs(struct json_line *json, char *text, struct attr attrs[MAX_SAVED_ATTRS],
		       size_t *count)
{
	size_t length = strlen(text);
	size_t root;

	*count = 0;
	if (!length)
		return true;
	if (text[0] != '{' || text[length - 1] != '}')
		return false;
	if (text[1 + strspn(text + 1, " \n")] == '"') {
		json_line__reset(json);
		if (json_line__parse(json, text, length, &root))
			return false;
		*count = json_line__attrs(json, json_line__node(json, root), attrs);
	} else {
		text[length - 1] = '\0';
		if (!split_pairs(text + 1, attrs, count))
			return false;
	}
	for (struct attr *attr = attrs; attr < attrs + *count; attr++)
		if (attr->type == ATTR_TEXT && strcmp(attr->key, "owner") != 0)
			parse_integer(attr->as_text, strlen(attr->as_text), attr);
	return true;
}

/* file(line): function */
static const struct frame *python_frame(struct catalog *catalog, char *text)
{
	struct frame frame = { .function = text, .is_python = true };
	char *close = strstr(text, "): ");
	char *open = close ? memrchr(text, '(', (size_t)(close - text)) : NULL;

	if (open) {
		*open = *close = '\0';
		frame.file = text;
		frame.function = close + strlen("): ");
		frame.line = (uint32_t)strtoull(open + 1, NULL, 10);
	}
	return catalog__frame(catalog, &frame);
}

/* module(symbol+0xoffset) [0xpc]. The pc changes from run to run, and is left out. */
static const struct frame *native_frame(struct catalog *catalog, char *text)
{
	struct frame frame = { .function = text };
	char *pc = strstr(text, "[0x"), *open = strchr(text, '('), *plus = strrchr(text, '+'),
	     *name = NULL;
	const struct frame *shared;

	if (pc)
		*pc = '\0';
	if (open && plus && plus > open) {
		*open++ = *plus = '\0';
		if (plus - open <= MAX_MANGLED_BYTES)
			name = cplus_demangle_v3(open, DMGL_PARAMS | DMGL_ANSI);
		frame.module = *text ? text : NULL;
		frame.function = name ? name : *open ? open : NULL;
		frame.offset = strtoull(plus + 1, NULL, 16);
	}
	shared = catalog__frame(catalog, &frame);
	free(name);
	return shared;
}

static uint32_t split_frames(struct catalog *catalog, char *text, const struct frame **frames,
			     const struct frame *(*parse)(struct catalog *, char *))
{
	uint32_t count = 0;
	char *rest;

	for (char *line = strtok_r(text, "\r\n", &rest); line && count < MAX_SAVED_FRAMES;
	     line = strtok_r(NULL, "\r\n", &rest))
		if (strcmp(line, "NA") != 0)
			frames[count++] = parse(catalog, line);
	return count;
}

const struct stack *dump_cells__stack(struct catalog *catalog, char *native, char *python)
{
	const struct frame *frames[2 * MAX_SAVED_FRAMES];
	uint32_t native_count = split_frames(catalog, native, frames, native_frame);
	uint32_t python_count = split_frames(catalog, python, frames + native_count, python_frame);
	const struct stack stack = { frames, frames + native_count, native_count,
				     .python_count = python_count };

	return native_count || python_count ? catalog__stack(catalog, &stack, NULL) : NULL;
}
