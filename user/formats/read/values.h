/* Numbers as the inputs spell them. */
#pragma once

#include "model/trace.h"

/* Decimal, or hexadecimal after 0x. False for anything else, and past 64 bits. */
bool parse_number(const char *text, uint64_t *value);
/* Makes @attr a number if all @length bytes of @text are a decimal integer that fits. */
bool parse_integer(const char *text, size_t length, struct attr *attr);
/* False unless it is a number from 0 up, or a "0x…" address. */
bool attr_number(const struct attr *attr, uint64_t *value);
