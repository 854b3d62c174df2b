/* The size of a CUDA array: that of its elements. The driver's padding cannot be seen. */
#pragma once

#include <stdint.h>

/* CUDA_ARRAY3D_DESCRIPTOR. A height or depth of 0 means that it has no such dimension. */
struct cuda_array {
	uint64_t width, height, depth;
	uint32_t format, channels, flags;
};

/* CUDA_ARRAY3D_SPARSE and CUDA_ARRAY3D_DEFERRED_MAPPING: its memory comes from cuMemCreate. */
#define CUDA_ARRAY_HAS_NO_MEMORY (0x40 | 0x80)

/* 0 for a format that is not known. */
uint64_t cuda_array__size(struct cuda_array array, uint32_t mipmap_levels);
