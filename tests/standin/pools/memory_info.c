/* halMemGetInfo, for a driver of 64 GiB: 4 in normal pages, and 60 in huge ones that it uses up. */
#include "../hooks.h"

#define INFO_TYPE_DDR 1
#define INFO_TYPE_HBM 2
#define INFO_TYPE_COUNT 12

struct hal_memory_info {
	uint64_t total, free, huge_total, huge_free, giant_total, giant_free;
	uint8_t other_views[216];
};

static int ddr_info(uint32_t device, uint32_t type, struct hal_memory_info *info)
{
	return DRV_UNSUPPORTED;
}

static int hbm_info(uint32_t device, uint32_t type, struct hal_memory_info *info)
{
	*info = (struct hal_memory_info){ .total = 4 * GIB,
					  .free = 3 * GIB,
					  .huge_total = 60 * GIB,
					  .huge_free = 60 * GIB - standin_live_bytes() };
	return 0;
}

static int (*const handlers[INFO_TYPE_COUNT])(uint32_t, uint32_t, struct hal_memory_info *) = {
	[INFO_TYPE_DDR] = ddr_info,
	[INFO_TYPE_HBM] = hbm_info,
};

/* Like the real one, it ends in a jump through its table. */
STANDIN_API int halMemGetInfo(uint32_t device, uint32_t type, struct hal_memory_info *info)
{
	if (!info || type >= INFO_TYPE_COUNT || !handlers[type])
		return DRV_BAD_VALUE;
	return handlers[type](device, type, info);
}
