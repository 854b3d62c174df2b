/* Looks up single blocks in glibc's heap, by their headers. */
#pragma once

#include "inspect/memory.h"
#include "model/survival.h"

/* Whether a chunk for a request of @size is in use at @address. One that waits in a thread's cache
 * looks the same. Another allocator's block is missing.
 */
enum sighting chunk__check(struct memory *memory, uint64_t address, uint64_t size);
