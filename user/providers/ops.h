/* The tensors of ATB and aclnn, as the ops provider copies them. */
#pragma once

#include "providers/tensor.h"

/* atb::Tensor */
struct atb_tensor {
	int32_t dtype, format;
	int64_t dims[MAX_RANK];
	uint64_t rank;
	uint64_t device_data, host_data, size;
};

/* The arguments of aclCreateTensor. */
struct acl_tensor {
	uint64_t rank, dtype, offset, storage;
	int64_t dims[MAX_RANK];
};

/* Returns false if it cannot be one. */
bool atb_tensor__decode(const struct atb_tensor *raw, struct tensor *tensor);
void acl_tensor__decode(const struct acl_tensor *raw, struct tensor *tensor);
