/* What the two halves of `libc` have in common: the heap, and the program's own mappings. */
#pragma once

#include "providers/call_reader.h"

extern const struct type libc_type;

uint64_t libc__whole_pages(uint64_t size);
/* Both are for a row's `describe`. */
void libc__on_host(const __u64 *operands, struct operation *op);
void libc__in_pages(const __u64 *operands, struct operation *op);
/* For a call that also releases. */
struct operation libc__allocating_half(const struct operation *op, uint64_t address, uint64_t size);
