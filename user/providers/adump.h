/* Adx::TensorInfo and TensorInfoV2, which are the same in both string ABIs. */
#pragma once

#include "providers/cxx.h"
#include "providers/tensor.h"

struct adump_tensor {
	uint32_t role, padding;
	uint64_t size;
	int32_t format, dtype;
	uint64_t address;
	uint32_t address_type, placement, args_offset, padding2;
	struct cxx_vector shape, origin_shape;
};

/* Returns INPUT, OUTPUT or WORKSPACE; NULL if it cannot be a tensor. @dims is NULL if not read. */
const struct type *adump_tensor__decode(const struct adump_tensor *raw, const int64_t *dims,
					struct tensor *tensor);
