/* libmindspore.so: the region comes before the gauge, and a NULL domain silences both. */
#include "npu.h"
#include "pool.h"

using namespace standin;

static void report(const pool_event &event)
{
	static void *const domain = mstx_is_enabled() ? mstx_domain("mindsporeMemPool") : nullptr;

	if (!domain)
		return;
	mstx_region(domain, event.device, event.address, event.size);
	mstx_gauge(domain, event.device, event.address, event.reserved);
}

caching_pool framework_pool(npu_segment, report);
