/* Turns one interpreter's records into stacks. */
#pragma once

#include "python/owners.h"
#include "python/code.h"
#include "stacks/unwinder.h"

struct python_stacks_options {
	struct python_version version;
	struct catalog *catalog;
	const struct owner_rules *owners;
	struct unwinder *unwinder; /* has the native stacks, and gets the joined ones */
	/* Reads what BPF could not. Must fail if the code object may have died since its record. */
	bool (*read_late)(void *context, const struct python_code_record *code, uint64_t address,
			  void *buffer, size_t size);
	void *context;
};

struct python_stacks;

struct python_stacks *python_stacks__new(const struct python_stacks_options *options);
void python_stacks__free(struct python_stacks *python);

/* Takes any RECORD_PYTHON_*. @size is as it came from the ring. */
void python_stacks__add(struct python_stacks *python, const void *record, size_t size);
