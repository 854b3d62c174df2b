/* usage: workload DEPTH [acl|shifting]
 *
 * Calls the driver at the bottom of a stack of DEPTH frames, the driver's and libc's included. With
 * `acl`, pairs go through ACL and the runtime, whose frames come on top. With `shifting`, two
 * more frames swap sizes for each pair. That is the worst case for the tracer's memo of stacks:
 * each starts where the last did, so the memo is always tried, and always in vain.
 *
 * It obeys lines on stdin:
 *
 *   N         allocates and frees N times, and prints the wall and CPU nanoseconds taken
 *   hold N    allocates N blocks and keeps them, and prints the same
 *   flood N   makes pairs on four threads for N seconds, and prints how many
 *   use FILE  calls that driver from now on, and prints 0
 */
#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../standin/ascend.h"
#include "util/clock.h"
#include "util/mem.h"

/* halMemAlloc and halMemAllocInner. */
#define DRIVER_FRAMES 2
#define MAX_DEPTH 128
#define FLOOD_THREADS 4
/* The stand-in has room for 65,536 blocks of each power of two from 4 KiB to 16 MiB. */
#define SIZE_CLASSES 13
#define SHIFT 16UL
#define FLAG (hal_flag(SPACE_DEVICE, 0, MODULE_APP) | HAL_HBM)

typedef void layer_fn(int remaining);
static layer_fn *const layers[MAX_DEPTH];

static int layer_count;
static bool through_acl, is_shifting;
static atomic_bool is_flooding;
static atomic_uint_fast64_t flooded_pairs;
static typeof(halMemAlloc) *allocate = halMemAlloc;
static typeof(halMemFree) *release = halMemFree;
static _Thread_local void (*bottom)(void);

/* Inlined, so that it adds no frame. */
static inline __attribute__((always_inline)) void make_pair(uint64_t number)
{
	uint64_t size = 4 * KIB * (1 + number % 64);
	void *block;

	if (through_acl ? aclrtMalloc(&block, size, POLICY_NORMAL_ONLY) || aclrtFree(block) :
			  allocate(&block, size, FLAG) || release(block))
		abort();
}

STANDIN_FRAME static void make_pair_below(size_t bytes, uint64_t number)
{
	void *hole = __builtin_alloca(bytes);

	make_pair(number);
	__asm__ volatile("" : : "r"(hole) : "memory");
}

STANDIN_FRAME static void make_shifted_pair(uint64_t number)
{
	size_t bytes = number % 2 ? SHIFT : 3 * SHIFT;
	void *hole = __builtin_alloca(bytes);

	make_pair_below(4 * SHIFT - bytes, number);
	__asm__ volatile("" : : "r"(hole) : "memory");
}

static void hold(uint64_t count)
{
	void *block;

	for (uint64_t i = 0; i < count; i++)
		if (halMemAlloc(&block, 4 * KIB << i % SIZE_CLASSES, FLAG))
			abort();
}

STANDIN_FRAME static void make_pairs_flat_out(void)
{
	uint64_t count = 0;

	while (is_flooding)
		make_pair(count++);
	flooded_pairs += count;
}

static void *descend_and_flood(void *unused)
{
	bottom = make_pairs_flat_out;
	layers[0](layer_count);
	return unused;
}

static void flood(unsigned int seconds)
{
	pthread_t threads[FLOOD_THREADS];

	is_flooding = true;
	for (int i = 0; i < FLOOD_THREADS; i++)
		if (pthread_create(&threads[i], NULL, descend_and_flood, NULL))
			abort();
	sleep(seconds);
	is_flooding = false;
	for (int i = 0; i < FLOOD_THREADS; i++)
		pthread_join(threads[i], NULL);
	printf("%" PRIuFAST64 "\n", atomic_exchange(&flooded_pairs, 0));
}

static void use(char *path)
{
	void *driver = dlopen(strsep(&path, "\n"), RTLD_NOW);

	if (!driver)
		abort();
	*(void **)&allocate = dlsym(driver, "halMemAlloc");
	*(void **)&release = dlsym(driver, "halMemFree");
	puts("0");
}

STANDIN_FRAME static void serve(void)
{
	char line[PATH_MAX];

	puts("ready");
	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		uint64_t count = strtoull(line + strcspn(line, "0123456789"), NULL, 10);
		uint64_t cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall = now_ns();

		if (!strncmp(line, "use ", 4)) {
			use(line + 4);
			continue;
		}
		if (strstr(line, "flood")) {
			flood((unsigned int)count);
			continue;
		}
		if (strstr(line, "hold"))
			hold(count);
		else if (is_shifting)
			for (uint64_t i = 0; i < count; i++)
				make_shifted_pair(i);
		else
			for (uint64_t i = 0; i < count; i++)
				make_pair(i);
		wall = now_ns() - wall;
		printf("%" PRIu64 " %" PRIu64 "\n", wall, clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu);
	}
}

/* Distinct functions, because recursion would let an unwinder reuse one rule for every frame. */
#define LAYER(name, bytes)                                       \
	STANDIN_FRAME static void layer_##name(int remaining)    \
	{                                                        \
		char locals[bytes];                              \
                                                                 \
		if (remaining)                                   \
			layers[remaining](remaining - 1);        \
		else                                             \
			bottom();                                \
		__asm__ volatile("" : : "r"(locals) : "memory"); \
	}
#define LAYER_ENTRY(name, bytes) layer_##name,

/* As in C++ frameworks, most frames are small and a few are large: 32 of them span 8 KiB. */
/* clang-format off */
#define EIGHT(X, n) \
	X(n##0, 48) X(n##1, 160) X(n##2, 16) X(n##3, 400) \
	X(n##4, 96) X(n##5, 1200) X(n##6, 32) X(n##7, 224)
#define THIRTY_TWO(X, n) EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3)
#define ALL_LAYERS(X) THIRTY_TWO(X, a) THIRTY_TWO(X, b) THIRTY_TWO(X, c) THIRTY_TWO(X, d)
/* clang-format on */

ALL_LAYERS(LAYER)
static layer_fn *const layers[MAX_DEPTH] = { ALL_LAYERS(LAYER_ENTRY) };

int main(int argc, char **argv)
{
	void *frames[16];
	/* main and its callers, one layer, serve, and the driver. */
	int least = backtrace(frames, ARRAY_SIZE(frames)) + 2 + DRIVER_FRAMES;
	long depth = argc >= 2 ? strtol(argv[1], NULL, 10) : 0;

	if (depth < least || depth > MAX_DEPTH) {
		fprintf(stderr, "the depth must be from %d to %d\n", least, MAX_DEPTH);
		return 2;
	}
	through_acl = argc > 2 && !strcmp(argv[2], "acl");
	is_shifting = argc > 2 && !strcmp(argv[2], "shifting");
	if (through_acl && (aclInit(NULL) || aclrtSetDevice(0)))
		abort();
	layer_count = (int)(depth - least);
	bottom = serve;
	layers[0](layer_count);
	return 0;
}
