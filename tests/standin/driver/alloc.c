/* What halMemAlloc and halMemFree do, whichever symbols lead here. */
#include "driver.h"

static bool is_supported(unsigned int space)
{
	if (STANDIN_GENERATION == 2)
		return space <= SPACE_UVM;
	return space == SPACE_DEVICE || space == SPACE_HOST || space == SPACE_DVPP ||
	       space == SPACE_HOST_UVA;
}

static bool is_host(unsigned int space)
{
	return space == SPACE_HOST || space == SPACE_HOST_AGENT || space == SPACE_HOST_UVA;
}

int driver_alloc(void **ptr, uint64_t size, uint64_t flag)
{
	unsigned int space = flag >> HAL_SPACE_SHIFT & HAL_SPACE_MASK;
	unsigned int device = flag & HAL_DEVICE_MASK;
	struct charge charge = {
		.size = size,
		.device = is_host(space) ? HOST_DEVICE : device,
		.module = flag >> HAL_MODULE_SHIFT,
	};
	int err;

	standin_visit(STANDIN_DRIVER_ALLOC);
	if (!ptr || !size || (flag & HAL_HUGE && flag & HAL_GIANT))
		return DRV_BAD_VALUE;
	if (!is_supported(space))
		return DRV_UNSUPPORTED;
	if (!is_host(space) && device >= DEVICE_COUNT)
		return DRV_BAD_DEVICE;
	if (flag & (HAL_HUGE | HAL_GIANT))
		charge.pages = flag & HAL_HUGE ? PAGES_HUGE : PAGES_GIANT;

	err = injected_alloc_error();
	return err ? err : heap_take(RANGE_BLOCK, &charge, ptr);
}

int driver_free(void *ptr)
{
	int err = injected_free_error();

	if (err)
		return err;
	err = heap_give(RANGE_BLOCK, ptr);
	if (err)
		return pool_contains(ptr) ? 0 : err;
	standin_visit(STANDIN_DRIVER_FREED);
	return 0;
}
