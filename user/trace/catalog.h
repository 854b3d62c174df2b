/* One copy of each text, type, frame and stack, so that equal ones share an address. Everything
 * lives as long as the catalog.
 */
#pragma once

#include "trace/stack.h"
#include "trace/types.h"
#include "util/intern.h"

/* What the providers declare. Both lists end in NULL. */
struct vocabulary {
	const struct type *const *types;
	const char *const *plumbing; /* shell patterns for a frame's library or function */
};

/* All zeroes is a catalog that knows no provider. */
struct catalog {
	struct vocabulary vocabulary;
	struct intern texts, types, frames, frame_lists, stacks;
};

void catalog__clear(struct catalog *catalog);

/* NULL stays NULL. */
const char *catalog__text(struct catalog *catalog, const char *text);
/* The declared type of that name, or NULL. */
const struct type *catalog__declared_type(const struct catalog *catalog, const char *name);
/* A name that nobody declares gets a type of which nothing else is known. */
const struct type *catalog__type(struct catalog *catalog, const char *name);
const struct frame *catalog__frame(struct catalog *catalog, const struct frame *frame);
/* The frames of @stack must be the catalog's. @is_new may be NULL. */
struct stack *catalog__stack(struct catalog *catalog, const struct stack *stack, bool *is_new);
