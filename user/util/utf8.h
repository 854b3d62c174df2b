/* Tells text from stray bytes, for the writers that must put out only UTF-8. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Decodes one character of NUL-terminated @text. Returns its length, or 0 if it is not UTF-8. */
size_t utf8_decode(const char *text, uint32_t *code_point);
/* Returns a copy with U+FFFD for each stray byte, as in a trace; or NULL if @text has none. */
char *utf8_repaired(const char *text);
