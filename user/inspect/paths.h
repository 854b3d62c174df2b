/* The paths by which holders are named. A step is one piece of a path's text, such as ".sessions"
 * or "[*]". Steps and paths are each kept once, and known by number.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/intern.h"

/* Where several paths lead to one object, the first that the walk takes gets it. */
enum urgency {
	TAKE_NOW,
	TAKE_IN_TURN, /* a local variable: all that one leads to is walked before the next */
	TAKE_LATE,    /* a way that nobody would name if there is another from the same roots */
	TAKE_LAST,    /* the same, from any root */
};

enum step_kind {
	STEP_PLAIN,
	/* Its name is a key of a dict, which may be data. It is shown only if code spells it. */
	STEP_ATTRIBUTE,
	STEP_INSIDE,	 /* into something that Python cannot name; left out before a generator */
	STEP_TASK_LOCAL, /* a coroutine's variable */
};

enum {
	NO_STEP,
	MEMBER_STEP, /* [*] */
	HIDDEN_STEP, /* .* */
};

struct step {
	const char *text;
	uint32_t id;
	enum step_kind kind;
	enum urgency urgency;
	bool is_spelled;
	bool is_recursive; /* it repeats whatever the type of its owner */
};

#define NO_PATH 0

struct path {
	uint32_t parent, step;
	uint32_t owner; /* a number for the type of the object that the step starts from */
	uint32_t depth;
};

struct paths {
	struct intern step_set;
	struct step **steps;
	uint32_t step_count;
	struct table children;
	struct path *items; /* each after its parent */
	uint32_t count;
};

void paths__init(struct paths *paths);
void paths__clear(struct paths *paths);

struct step *paths__step(struct paths *paths, enum step_kind kind, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* @from with @step added. A step that repeats, as along a linked list, leads back to the path that
 * it first made. A path that is too long stays as it is.
 */
uint32_t paths__extend(struct paths *paths, uint32_t from, uint32_t step, uint32_t owner);
uint32_t paths__root(const struct paths *paths, uint32_t path);
/* For the caller to free. */
char *paths__text(const struct paths *paths, uint32_t path);
