/* Tensors from a c10::Allocator that reports them nowhere. An exported pointer leads to the object,
 * and its vtable to `allocate` and to the deleters.
 */
#pragma once

#include "providers/locator.h"

/* Returns the object's vtable, as a run-time address, and puts its mangled type in the locator's
 * `found_instead`. Returns 0, with the problem set, if there is no object yet.
 */
uint64_t torch_allocator__find(struct locator *locator, uint64_t symbol);
/* As a row's `locate`. With a @vtable of 0 they find nothing. */
size_t torch_allocator__locate_allocate(struct locator *locator, uint64_t vtable,
					uint64_t found[MAX_LOCATED]);
size_t torch_allocator__locate_deleters(struct locator *locator, uint64_t vtable,
					uint64_t found[MAX_LOCATED]);
/* Fills @op from the result of `allocate`, with the user's device number. Returns false unless
 * that is a tensor on a @device_type.
 */
bool torch_allocator__decode(struct call_reader *reader, const struct call *call, int device_type,
			     struct operation *op);

/* c10::DataPtr */
struct data_ptr_payload {
	struct {
		uint64_t data, deleter, context;
		int8_t device_type, device;
	} result;
};

/* On x86_64 the result's address goes before `this`. */
#ifdef __aarch64__
#define ALLOCATE_SIZE ARG(1)
#else
#define ALLOCATE_SIZE ARG(2)
#endif

/* The part of a row for `allocate` that says what to read. */
#define ALLOCATE_OPERANDS                                                              \
	.operands = { RESULT_FIELD(offsetof(struct data_ptr_payload, result.context)), \
		      ALLOCATE_SIZE, RESULT_SLOT },                                    \
	.reads = READS(COPY_BYTES(FROM_OPERAND(OPERAND_AUX0), 0, struct data_ptr_payload, result))
