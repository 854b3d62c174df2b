/* Works the whole malloc family, directly and through libc, and exits with some blocks in use. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../ascend.h"

#define SLOTS 64
#define STEPS 2000

static void *slots[SLOTS];

STANDIN_FRAME static void *replace(void *old, unsigned int way, size_t size)
{
	void *block = NULL;
	char *text = NULL;

	if (way == 0)
		return realloc(old, size);
	if (way == 1)
		return reallocarray(old, size, 3);
	free(old);
	switch (way) {
	case 2:
		return malloc(size);
	case 3:
		return calloc(size, 2);
	case 4:
		return posix_memalign(&block, 256, size) ? NULL : block;
	case 5:
		return aligned_alloc(64, round_up(size, 64));
	case 6:
		return memalign(128, size);
	case 7:
		return valloc(size);
	case 8:
		return strdup("a string that libc copies");
	case 9:
		return asprintf(&text, "%*d", (int)(size % 3000), 1) < 0 ? NULL : text;
	default:
		return NULL;
	}
}

int main(void)
{
	uint64_t state = 1;

	for (int step = 0; step < STEPS; step++) {
		state = state * 6364136223846793005ULL + 1;
		void **slot = &slots[state >> 58];
		/* One in sixteen may be large enough for malloc to map it. */
		size_t limit = (state >> 54) % 16 ? 5000 : 600 * KIB;

		*slot = replace(*slot, (state >> 44) % 11, 1 + (state >> 20) % limit);
	}
	return 0;
}
