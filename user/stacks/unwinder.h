/* Turns one address space's stack records into named stacks, and teaches BPF the rules it lacked.
 */
#pragma once

#include "trace/catalog.h"
#include "target/layout.h"
#include "unwind.h"

struct unwinder_options {
	volatile struct rule_bucket *rules;
	struct catalog *catalog;
	struct layout *layout;
	uint64_t salt;
	uint64_t code_address_mask;
	/* Brings the layout up to date. Called when a stack is newer than it and leaves it. */
	void (*reread_layout)(void *context);
	void *context;
};

struct unwinder;

struct unwinder *unwinder__new(const struct unwinder_options *options);
void unwinder__free(struct unwinder *unwinder);

/* Learns the rules of small files ahead of need, so that a burst of first calls sends little. */
void unwinder__preload(struct unwinder *unwinder);

/* Here and below, @size is as it came from the ring. */
void unwinder__add_page(struct unwinder *unwinder, const struct stack_page_record *record,
			size_t size);
/* Learns what @record lacks, and copies it, complete, to @stack. That is quick, whereas adding a
 * stack names it. Returns the copy's size, or 0.
 */
size_t unwinder__finish(struct unwinder *unwinder, const struct stack_record *record, size_t size,
			struct stack_record *stack);
void unwinder__add_stack(struct unwinder *unwinder, const struct stack_record *record, size_t size);
/* When it last learnt a rule of a file whose names are slow to load; 0 if never. */
uint64_t unwinder__large_rule_ns(const struct unwinder *unwinder);
/* Makes @id name a stack that was put together elsewhere. */
void unwinder__define(struct unwinder *unwinder, uint64_t id, const struct stack *stack);
/* NULL if no such stack has been added. */
const struct stack *unwinder__take(struct unwinder *unwinder, uint64_t id);
