/* What torch_npu and MindSpore have in common: segments from ACL, and mstx behind a gate. */
#pragma once

#include <cstdint>

#include "../../../user/mstx/abi.h"

namespace standin {

uint64_t npu_segment(int device, uint64_t size);

/*
 * True if a preloaded file is named libascend_kernel_hook.so once symlinks are resolved, and
 * $ASCEND_HOME_PATH holds mstx. The calls below need that.
 */
bool mstx_is_enabled();

void *mstx_domain(const char *name);
/* The "heap" is a gauge: the block just handled, with the size of the whole pool. */
void mstx_gauge(void *domain, int device, uint64_t address, uint64_t reserved);
/* Registers a region, or with a negative size unregisters it. */
void mstx_region(void *domain, int device, uint64_t address, int64_t size);

} // namespace standin
