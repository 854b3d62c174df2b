#include "model/scopes.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* A program that never ends its ranges must not grow the tracer. */
#define MAX_OPEN_RANGES 32

struct range {
	uint64_t id;
	uint32_t step;
	char *text;
};

struct scope {
	pid_t tid;
	struct label *label; /* made when a block needs it */
	size_t count;
	struct range ranges[MAX_OPEN_RANGES];
};

void label__release(struct label *label)
{
	if (label && !--label->references)
		free(label);
}

static void drop_label(struct scope *scope)
{
	label__release(scope->label);
	scope->label = NULL;
}

static void remove_range(struct scope *scope, struct range *range)
{
	free(range->text);
	scope->count--;
	memmove(range, range + 1, (size_t)(scope->ranges + scope->count - range) * sizeof(*range));
	drop_label(scope);
}

static void free_scope(void *value)
{
	struct scope *scope = value;

	for (size_t i = 0; i < scope->count; i++)
		free(scope->ranges[i].text);
	drop_label(scope);
	free(scope);
}

uint32_t scopes__start(struct scopes *scopes, pid_t tid, uint64_t id, const char *text,
		       uint32_t last_step)
{
	struct scope *scope = table__get(&scopes->threads, (uint64_t)tid);
	uint32_t step = strcmp(text, STEP_RANGE) != 0 ? 0 : last_step + 1;

	if (!scope) {
		scope = xcalloc(1, sizeof(*scope));
		scope->tid = tid;
		table__put(&scopes->threads, (uint64_t)tid, scope);
	}
	if (scope->count == MAX_OPEN_RANGES)
		remove_range(scope, scope->ranges);
	scope->ranges[scope->count++] = (struct range){ id, step, xstrdup(text) };
	drop_label(scope);
	return step;
}

static struct range *find_range(struct scope *scope, uint64_t id)
{
	for (size_t i = scope ? scope->count : 0; i-- > 0;)
		if (scope->ranges[i].id == id)
			return &scope->ranges[i];
	return NULL;
}

uint32_t scopes__end(struct scopes *scopes, pid_t tid, uint64_t id)
{
	struct scope *scope = table__get(&scopes->threads, (uint64_t)tid);
	struct range *range = find_range(scope, id);
	size_t cursor = 0;
	uint32_t step;

	/* A range may end on another thread. */
	while (!range && id && (scope = table__next(&scopes->threads, &cursor)))
		range = find_range(scope, id);
	if (!range)
		return 0;
	step = range->step;
	remove_range(scope, range);
	if (!scope->count)
		free_scope(table__take(&scopes->threads, (uint64_t)scope->tid));
	return step;
}

static struct label *make_label(const struct scope *scope)
{
	struct label *label;
	size_t size = 0;
	char *end;

	for (size_t i = 0; i < scope->count; i++)
		size += strlen(scope->ranges[i].text) + 1;
	label = xcalloc(1, sizeof(*label) + size);
	label->references = 1;
	end = label->text;
	for (const struct range *range = scope->ranges; range < scope->ranges + scope->count;
	     range++) {
		if (range->step || !*range->text)
			continue;
		if (end != label->text)
			*end++ = '@';
		end = stpcpy(end, range->text);
	}
	return label;
}

struct label *scopes__hold_label(struct scopes *scopes, pid_t tid)
{
	struct scope *scope = table__get(&scopes->threads, (uint64_t)tid);

	if (scope && !scope->label)
		scope->label = make_label(scope);
	if (!scope || !*scope->label->text)
		return NULL;
	scope->label->references++;
	return scope->label;
}

void scopes__clear(struct scopes *scopes)
{
	table__clear(&scopes->threads, free_scope);
}
