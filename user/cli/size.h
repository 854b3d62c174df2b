#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Reads a number of bytes as people write it: 4096, 64k, 1.5G or 2MiB. All units are binary. */
bool size__read(const char *text, uint64_t *size);
