/* Numbers as the inputs spell them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Decimal, or hexadecimal after 0x. False for anything else, and past 64 bits. */
bool parse_number(const char *text, uint64_t *value);
bool is_hex(const char *text);
/* All @length bytes must be digits. */
bool parse_decimal(const char *text, size_t length, uint64_t *value);
