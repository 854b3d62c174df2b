/* Makes and frees tensors of a stand-in framework at a steady rate, and may leak beside that.
 *
 * usage: agent-pool LIBRARY PAIRS_PER_SECOND LEAKED_BYTES_PER_SECOND
 * One that leaks nothing makes the same tensors, and frees each a second later.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "util/clock.h"

#define TICKS_PER_SECOND 200
#define TICK_NS (NS_PER_SECOND / TICKS_PER_SECOND)
#define KEPT_PER_SECOND 16
#define KEPT_BYTES (64 << 10)

static uint64_t (*tensor_new)(uint64_t size, int device);
static void (*tensor_delete)(uint64_t address);

static __attribute__((noinline)) void keep_a_mask(uint64_t *slot, uint64_t size)
{
	*slot = tensor_new(size, 0);
}

int main(int argc, char **argv)
{
	void *library = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
	uint64_t kept[KEPT_PER_SECOND] = { 0 }, pairs = 0, masks = 0, start, rate, leak;

	if (!library) {
		fprintf(stderr, "%s\n",
			argc == 4 ? dlerror() : "usage: agent-pool LIBRARY PAIRS LEAK");
		return 2;
	}
	tensor_new = dlsym(library, "standin_tensor_new");
	tensor_delete = dlsym(library, "standin_tensor_delete");
	rate = strtoull(argv[2], NULL, 10);
	leak = strtoull(argv[3], NULL, 10);
	tensor_new(30 << 20, 0);
	puts("ready");
	fflush(stdout);
	start = now_ns();
	/* On a busy machine it misses pairs, but the leak keeps to the clock. */
	for (;;) {
		uint64_t tick = (now_ns() - start) / TICK_NS + 1, due = start + tick * TICK_NS;

		for (uint64_t i = 0; i < rate / TICKS_PER_SECOND; i++)
			tensor_delete(tensor_new(1024 << pairs++ % 8, 0));
		for (; masks < tick * KEPT_PER_SECOND / TICKS_PER_SECOND; masks++) {
			uint64_t *slot = &kept[masks % KEPT_PER_SECOND];

			if (*slot && !leak)
				tensor_delete(*slot);
			keep_a_mask(slot, leak ? leak / KEPT_PER_SECOND : KEPT_BYTES);
		}
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
				&(struct timespec){ (time_t)(due / NS_PER_SECOND),
						    (long)(due % NS_PER_SECOND) },
				NULL);
	}
}
