/* libatb.so: a header-only user of mstx that batches its regions and releases them by handle. */
#include <stdbool.h>

#include "../ascend.h"

#define MSTX_API static inline
#include "mstx_impl.h"

#define TENSORS_MAX 128

/* Cuts the workspace into equal tensors for one node. Returns how many a tool was told of. */
STANDIN_API size_t standin_atb_execute(uint32_t device, uint64_t workspace, uint64_t size,
				       size_t tensors)
{
	static __thread bool is_off;
	void *domain = mstxDomainCreateA("atb");
	struct mstx_range whole = { .device = device, .ptr = workspace, .size = size };
	struct mstx_range ranges[TENSORS_MAX];
	struct mstx_region_ref refs[TENSORS_MAX];
	uint64_t handles[TENSORS_MAX] = { 0 };
	struct mstx_register_batch batch = { .count = tensors,
					     .ranges = ranges,
					     .handles_out = handles };

	if (is_off || tensors > TENSORS_MAX)
		return 0;
	batch.heap = mstxMemHeapRegister(domain, &(struct mstx_heap_desc){ .range = &whole });
	is_off = !batch.heap;
	if (is_off)
		return 0;

	for (size_t i = 0; i < tensors; i++)
		ranges[i] = (struct mstx_range){ .device = device,
						 .ptr = workspace + i * (size / tensors),
						 .size = size / tensors };
	mstxMemRegionsRegister(domain, &batch);
	for (size_t i = 0; i < tensors; i++)
		refs[i] = (struct mstx_region_ref){ .type = MSTX_REF_HANDLE, .value = handles[i] };
	mstxMemRegionsUnregister(domain, &(struct mstx_unregister_batch){ tensors, refs });
	mstxMemHeapUnregister(domain, batch.heap);
	return tensors;
}
