/* The symbol by which torch_npu is known. */
#pragma once

/* c10_npu::NPUCachingAllocator::allocator, which every release exports. */
#define TORCH_NPU_ALLOCATOR "_ZN7c10_npu19NPUCachingAllocator9allocatorE"
