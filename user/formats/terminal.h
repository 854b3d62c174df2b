/* What a person watching a trace sees on stderr. */
#pragma once

#include <stdio.h>

#include "model/model.h"

#define BYTES_TEXT_SIZE 16

/* Such as "512 B" or "1.50 MiB". Returns @text. */
const char *format_bytes(char text[BYTES_TEXT_SIZE], uint64_t bytes);
/* What print_untrusted() would print, for a column to pad. The caller frees it. */
char *harmless_text(const char *text);

/* The few frames that tell most, indented; or with @whole, all of both kinds in call order. */
void terminal__stack(FILE *out, const struct stack *stack, bool whole);
void terminal__status(const struct model *model, size_t processes, uint64_t elapsed_ns);
/* For after the books have closed. */
void terminal__summary(FILE *out, struct model *model, bool whole_stacks);
