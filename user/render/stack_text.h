/* A stack on a terminal. */
#pragma once

#include <stdio.h>

#include "trace/stack.h"

/* Its key frames, indented; or with @whole, all of both kinds in call order. @stack may be NULL. */
void stack__print(FILE *out, const struct stack *stack, bool whole);
