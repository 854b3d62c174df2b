/* A saved stack in an answer. Both take NULL for none. */
#pragma once

#include <stdio.h>

#include "formats/json.h"
#include "formats/reader.h"

/* As terminal__stack(). */
void stack_view__print(FILE *out, const struct saved_stack *stack, bool whole);
/* All of it, with the keys of a trace's stack line. */
void stack_view__json(struct json *json, const char *key, const struct saved_stack *stack);
