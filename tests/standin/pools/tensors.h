/* What each stand-in framework exports for tests, in place of its tensor classes. */
#pragma once

#include "../ascend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the tensor's address. Throws when memory runs out. */
STANDIN_API uint64_t standin_tensor_new(uint64_t size, int device);
STANDIN_API void standin_tensor_delete(uint64_t address);
/* The size of the pool's block at an address. */
STANDIN_API uint64_t standin_block_size(uint64_t address);

#ifdef __cplusplus
}
#endif
