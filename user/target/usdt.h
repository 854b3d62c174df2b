/* USDT probes, from a file's stapsdt notes. libbpf's own attach fails for a forked worker and for a
 * deleted library, so these become plain uprobes with a semaphore.
 */
#pragma once

#include <stdint.h>

struct module;

/* @name is "provider:probe"; @semaphore is an offset in the file, or 0. */
typedef void usdt_visitor(void *context, const char *name, uint64_t address, uint64_t semaphore);

/* Visits the probes whose arguments are where a function's would be at its entry. */
void usdt__for_each_entry_probe(struct module *module, usdt_visitor *visit, void *context);
/* Visits all probes, for a program that reads no argument. */
void usdt__for_each_probe(struct module *module, usdt_visitor *visit, void *context);
