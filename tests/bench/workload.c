/* usage: workload DEPTH
 *
 * For each count read from stdin, allocates and frees that many times at the bottom of a stack of
 * DEPTH frames, the driver's and libc's included, and prints the wall and CPU nanoseconds taken.
 */
#include <execinfo.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "../standin/ascend.h"
#include "util/clock.h"
#include "util/mem.h"

/* halMemAlloc and halMemAllocInner. */
#define DRIVER_FRAMES 2
#define MAX_DEPTH 128

typedef void layer_fn(int remaining);
static layer_fn *const layers[MAX_DEPTH];

STANDIN_FRAME static void serve(void)
{
	uint64_t flag = hal_flag(SPACE_DEVICE, 0, MODULE_APP) | HAL_HBM, count;

	puts("ready");
	while (!fflush(stdout) && scanf("%" SCNu64, &count) == 1) {
		uint64_t cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall = now_ns();

		for (uint64_t i = 0; i < count; i++) {
			void *block;

			if (halMemAlloc(&block, 4 * KIB * (1 + i % 64), flag) || halMemFree(block))
				abort();
		}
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
			serve();                                 \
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
	long depth = argc == 2 ? strtol(argv[1], NULL, 10) : 0;

	if (depth < least || depth > MAX_DEPTH) {
		fprintf(stderr, "the depth must be from %d to %d\n", least, MAX_DEPTH);
		return 2;
	}
	layers[0](depth - least);
	return 0;
}
