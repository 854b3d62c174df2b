/* What is known of a tensor, whichever library described it, and the block that it lies in. */
#pragma once

#include "providers/call_reader.h"

#define MAX_RANK 8

/* The types of an operator's events, whichever library tells of it. */
extern const struct type aten_start_type, aten_end_type, read_type, write_type, unknown_type;

struct tensor {
	uint64_t address;
	bool has_size;
	uint64_t size;
	char dtype[24]; /* these two are empty if unknown */
	char shape[MAX_RANK * sizeof("-9223372036854775808") + sizeof("[]")];
};

/* Takes an aclDataType or a ge::DataType, which agree. Returns the bits in an element; 0 for a type
 * that it does not know.
 */
unsigned int tensor__set_dtype(struct tensor *tensor, int32_t dtype);
/* Returns false, and sets nothing, unless that is a shape. @elements may be NULL. */
bool tensor__set_shape(struct tensor *tensor, const int64_t *dims, uint64_t rank,
		       uint64_t *elements);

/* Adds the tensor's keys to @attrs. Returns the innermost block that holds it, or NULL. */
const struct block *tensor__describe(const struct tensor *tensor, struct call_reader *reader,
				     struct attrs *attrs);
/* Writes an ACCESS event of @direction, by the operator that @op names. */
void tensor__access(const struct tensor *tensor, struct call_reader *reader,
		    const struct operation *op, const struct type *direction);
