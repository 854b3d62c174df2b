/*
 * What each mstx call costs with libmemscope-mstx.so injected and no tracer, against the same call
 * with no injector, in alternating rounds of one run. Exits with 1 if a call misses the target.
 *
 * usage: mstx-calls LIBRARY
 */
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* As in libms_tools_ext.so, a call goes through a function and then through its slot. */
#define MSTX_API static __attribute__((noinline))
#include "../standin/pools/mstx_impl.h"

#define TARGET_NS 20
#define ROUNDS 15
#define REPEATS 200000
#define ADDRESS 0x100000

static void *domain;
static uint64_t out;
static const struct mstx_range range = { .ptr = ADDRESS, .size = 512 };
static const struct mstx_heap_desc heap = { .range = &range };
static const struct mstx_permission permission = { .region.value = ADDRESS };
static const struct mstx_register_batch added = { .count = 1,
						  .ranges = &range,
						  .handles_out = &out };
static const struct mstx_unregister_batch removed = { 1, &permission.region };
static const struct mstx_permissions_batch changed = { 1, &permission };

/* clang-format off */
#define CALLS(X) \
	X(mstxMarkA, "message", NULL) \
	X(mstxRangeStartA, "message", NULL) \
	X(mstxRangeEnd, 1) \
	X(mstxGetToolId, &out) \
	X(mstxDomainCreateA, "ptaCaching") \
	X(mstxDomainDestroy, domain) \
	X(mstxDomainMarkA, domain, "message", NULL) \
	X(mstxDomainRangeStartA, domain, "message", NULL) \
	X(mstxDomainRangeEnd, domain, 1) \
	X(mstxMemHeapRegister, domain, &heap) \
	X(mstxMemHeapUnregister, domain, ADDRESS) \
	X(mstxMemRegionsRegister, domain, &added) \
	X(mstxMemRegionsUnregister, domain, &removed) \
	X(mstxMemPermissionsAssign, domain, &changed)
/* clang-format on */

#define NAME_OF(name, ...) #name,
static const char *const names[] = { CALLS(NAME_OF) };

static double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static void keep_best(double *best, double start)
{
	double each = (now_ns() - start) / REPEATS;

	if (*best == 0 || each < *best)
		*best = each;
}

#define TIME_CALL(name, ...)              \
	start = now_ns();                 \
	for (int i = 0; i < REPEATS; i++) \
		name(__VA_ARGS__);        \
	keep_best(best++, start);

/* mstx looks for its injector once per process, so each round has a process of its own. */
static bool run_round(const char *library, double *best)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		double start;

		if (library)
			setenv("MSTX_INJECTION_PATH", library, 1);
		domain = mstxDomainCreateA("atb");
		CALLS(TIME_CALL)
		_exit(!domain != !library);
	}
	return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv)
{
	double(*best)[MSTX_FUNCTIONS] = mmap(NULL, 2 * sizeof(*best), PROT_READ | PROT_WRITE,
					     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	bool is_met = true;

	if (argc != 2 || best == MAP_FAILED) {
		fputs("usage: mstx-calls LIBRARY\n", stderr);
		return 2;
	}
	unsetenv("MSTX_INJECTION_PATH");
	for (int round = 0; round < ROUNDS; round++) {
		if (!run_round(NULL, best[0]) || !run_round(argv[1], best[1])) {
			fprintf(stderr, "mstx-calls: %s must be the only injector\n", argv[1]);
			return 2;
		}
	}

	printf("%-28s%12s%12s%8s   target %d ns\n", "mstx call, no tracer", "no injector",
	       "injected", "ratio", TARGET_NS);
	for (size_t i = 0; i < MSTX_FUNCTIONS; i++) {
		printf("  %-26s%9.1f ns%9.1f ns%8.1f   %s\n", names[i], best[0][i], best[1][i],
		       best[1][i] / best[0][i], best[1][i] <= TARGET_NS ? "met" : "MISSED");
		is_met &= best[1][i] <= TARGET_NS;
	}
	return !is_met;
}
