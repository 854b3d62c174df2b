/* For each line "JOB COUNT" on stdin, does the job that often and prints the CPU nanoseconds taken.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../standin/events/events.h"
#include "util/clock.h"
#include "util/mem.h"

static void *kernel, *block;

static int allocate(void **address, uint64_t size)
{
	return halMemAlloc(address, size, hal_flag(SPACE_DEVICE, 0, MODULE_APP));
}

static void driver(void)
{
	void *address;

	if (allocate(&address, 4 * KIB) || halMemFree(address))
		abort();
}

static void oom(void)
{
	void *address;

	if (!allocate(&address, 1024 * GIB))
		abort();
}

static void launch(void)
{
	rtsLaunchKernelWithHostArgs(kernel, 8, NULL, NULL, NULL, 0, NULL, 0);
}

static void aclnn(void)
{
	standin_aclnn("aclnnAdd", 2, block, block, STANDIN_CACHE_HIT);
}

static void atb(void)
{
	standin_atb("LinearOperation", (uintptr_t)block, 3, 2);
}

static void adump(void)
{
	standin_adump("matmul", 1, (uintptr_t)block, 4, 1, 2);
}

static void points(void)
{
	standin_profile(0, 2, 0, 5);
	standin_profile(1, 2, 0, 5);
}

static void mbuf(void)
{
	void *made;

	if (halMbufAlloc(KIB, &made) || halMbufFree(made))
		abort();
}

int main(void)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} jobs[] = { { "driver", driver }, { "oom", oom },  { "launch", launch },
		     { "aclnn", aclnn },   { "atb", atb },  { "adump", adump },
		     { "points", points }, { "mbuf", mbuf } };
	uint64_t count;
	char name[16];

	kernel = standin_kernel("MatMulV2_ND_ND_FP16_FP16_false_true_all_98499", 1);
	if (allocate(&block, MIB))
		abort();
	puts("ready");
	while (!fflush(stdout) && scanf("%15s %" SCNu64, name, &count) == 2) {
		uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		size_t job = 0;

		while (job < ARRAY_SIZE(jobs) && strcmp(name, jobs[job].name) != 0)
			job++;
		if (job == ARRAY_SIZE(jobs))
			return 2;
		while (count--)
			jobs[job].run();
		printf("%" PRIu64 "\n", clock_ns(CLOCK_THREAD_CPUTIME_ID) - start);
	}
	return 0;
}
