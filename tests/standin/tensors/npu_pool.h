#pragma once

#include <c10/core/Allocator.h>

#include <atomic>

namespace c10_npu::NPUCachingAllocator {

// Where the next block goes. A graph of 0 is the ordinary pool.
struct Placement {
	int device;
	uint64_t stream, graph;
};

extern Placement placement;
C10_EXPORT extern std::atomic<c10::Allocator *> allocator;

void record_stream(const void *ptr, uint64_t stream);

} // namespace c10_npu::NPUCachingAllocator
