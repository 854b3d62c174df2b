/* A real model and writer, whose output must parse. */
#pragma once

#include "model/model.h"

struct model *trace__begin(void);
/* Writes an event with @stack, which may be NULL. */
void trace__show(struct model *model, const struct stack *stack);
/* All books must have been closed. */
void trace__end(struct model *model);
