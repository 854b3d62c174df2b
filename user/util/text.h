/* Numbers and a target's names, as text for a person. */
#pragma once

#include <stdint.h>

#define BYTES_TEXT_SIZE 16

/* Such as "512 B" or "1.50 MiB". Returns @text. */
const char *format_bytes(char text[BYTES_TEXT_SIZE], uint64_t bytes);
/* What print_untrusted() would print, for a column to pad. The caller frees it. */
char *harmless_text(const char *text);
