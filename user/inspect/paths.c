#include "inspect/paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define MAX_STEP_TEXT 320
#define MAX_STEPS (1U << 20)
#define MAX_PATHS (1U << 20)
#define MAX_DEPTH 40
#define MAX_NESTED_MEMBERS 6

static const struct {
	const char *text;
	enum urgency urgency;
	bool is_recursive;
} step_rules[] = {
	/* A method leads back to its object, and an optimizer to the model's weights. */
	{ ".__self__", TAKE_LATE, false },
	{ ".param_groups", TAKE_LATE, false },
	{ ".__class__", TAKE_LAST, false },
	{ ".__globals__", TAKE_LAST, false },
	{ ".__builtins__", TAKE_LAST, false },
	{ ".__objclass__", TAKE_LAST, false },
	{ ".__loader__", TAKE_LAST, false },
	{ ".__spec__", TAKE_LAST, false },
	/* The layers of a torch.nn.Module, at any depth. */
	{ "._modules", TAKE_NOW, true },
	{ ".grad_fn", TAKE_NOW, true },
};

void paths__init(struct paths *paths)
{
	*paths = (struct paths){ .items = xcalloc(1, sizeof(struct path)), .count = 1 };
	paths__step(paths, STEP_PLAIN, "%s", "");
	paths__step(paths, STEP_PLAIN, "[*]");
	paths__step(paths, STEP_PLAIN, ".*");
}

void paths__clear(struct paths *paths)
{
	intern__clear(&paths->step_set);
	table__clear(&paths->children, NULL);
	free(paths->steps);
	free(paths->items);
}

struct step *paths__step(struct paths *paths, enum step_kind kind, const char *format, ...)
{
	char key[MAX_STEP_TEXT] = { (char)kind }, *kept;
	struct step *step;
	va_list arguments;
	size_t size;
	bool is_new;

	if (paths->step_count == MAX_STEPS)
		return paths->steps[HIDDEN_STEP];
	va_start(arguments, format);
	vsnprintf(key + 1, sizeof(key) - 1, format, arguments);
	va_end(arguments);
	size = (strlen(key + 1) + 2 + 7) & ~(size_t)7;
	kept = intern__bytes(&paths->step_set, key, size, sizeof(*step), &is_new);
	step = (struct step *)(kept + size);
	if (!is_new)
		return step;
	*step = (struct step){ .text = kept + 1, .id = paths->step_count, .kind = kind };
	for (size_t i = 0; i < ARRAY_SIZE(step_rules); i++) {
		if (!strcmp(step->text, step_rules[i].text)) {
			step->urgency = step_rules[i].urgency;
			step->is_recursive = step_rules[i].is_recursive;
		}
	}
	paths->steps = array_grow(paths->steps, paths->step_count, sizeof(void *));
	paths->steps[paths->step_count++] = step;
	return step;
}

static uint32_t find_repeat(const struct paths *paths, uint32_t from, uint32_t step, uint32_t owner)
{
	const struct path *items = paths->items;
	unsigned int nested = 0;

	if (step == MEMBER_STEP) {
		for (uint32_t at = from; items[at].step == MEMBER_STEP; at = items[at].parent)
			nested++;
		return nested >= MAX_NESTED_MEMBERS ? from : NO_PATH;
	}
	for (uint32_t at = from; at; at = items[at].parent)
		if (items[at].step == step &&
		    (items[at].owner == owner || paths->steps[step]->is_recursive))
			return at;
	return NO_PATH;
}

uint32_t paths__extend(struct paths *paths, uint32_t from, uint32_t step, uint32_t owner)
{
	uint64_t key;
	uint32_t path;

	if (paths->steps[step]->kind == STEP_ATTRIBUTE && !paths->steps[step]->is_spelled)
		step = HIDDEN_STEP;
	if (step == NO_STEP)
		return from;
	key = (uint64_t)from << 32 | step;
	path = (uint32_t)(uintptr_t)table__get(&paths->children, key) ?:
		       find_repeat(paths, from, step, owner);
	if (path)
		return path;
	if (from && (paths->count >= MAX_PATHS || paths->items[from].depth == MAX_DEPTH))
		return from;
	paths->items = array_grow(paths->items, paths->count, sizeof(*paths->items));
	paths->items[paths->count] =
		(struct path){ from, step, owner, paths->items[from].depth + 1 };
	table__put(&paths->children, key, (void *)(uintptr_t)paths->count);
	return paths->count++;
}

uint32_t paths__root(const struct paths *paths, uint32_t path)
{
	while (paths->items[path].parent)
		path = paths->items[path].parent;
	return path;
}

char *paths__text(const struct paths *paths, uint32_t path)
{
	const char *texts[MAX_DEPTH];
	size_t count = 0, size = 1;
	char *text, *end;

	for (; path; path = paths->items[path].parent) {
		texts[count] = paths->steps[paths->items[path].step]->text;
		size += strlen(texts[count++]);
	}
	text = end = xcalloc(size, 1);
	while (count)
		end = stpcpy(end, texts[--count]);
	return text;
}
