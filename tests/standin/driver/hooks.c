/* Fault injection and the test callback. */
#include "driver.h"

struct faults {
	unsigned int allocs;
	unsigned int frees;
	int alloc_code;
};

static __thread struct faults faults;
static standin_callback installed;

void standin_set_callback(standin_callback callback)
{
	__atomic_store_n(&installed, callback, __ATOMIC_RELEASE);
}

void standin_visit(enum standin_point point)
{
	standin_callback callback = __atomic_load_n(&installed, __ATOMIC_ACQUIRE);

	if (callback)
		callback(point);
}

void standin_fail_allocs(unsigned int count, int code)
{
	faults.allocs = count;
	faults.alloc_code = code;
}

void standin_fail_frees(unsigned int count)
{
	faults.frees = count;
}

int injected_alloc_error(void)
{
	if (!faults.allocs)
		return 0;
	faults.allocs--;
	return faults.alloc_code;
}

int injected_free_error(void)
{
	if (!faults.frees)
		return 0;
	faults.frees--;
	return DRV_BUSY;
}
