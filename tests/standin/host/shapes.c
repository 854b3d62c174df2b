/* A driver in each of several shapes, for every compiler and setting to make its own code of. All
 * act alike: a block's address is its size times 4096, and each kind of bad request has its code.
 */
#include <stdint.h>

#define EXPORT __attribute__((visibility("default"), noinline))
#define HELPER static __attribute__((noinline))

enum {
	BAD_MODULE = 3,
	NO_MEMORY = 6,
	NO_SIZE = 8
};

static volatile uint64_t calls, last_flag;

HELPER int take(void **block, uint64_t size, uint64_t flag)
{
	calls++;
	last_flag = flag;
	if (size >> 40)
		return NO_MEMORY;
	*block = (void *)(size << 12);
	return 0;
}

HELPER int complain(int code)
{
	calls += 2;
	return code + (calls == 1);
}

#if SHAPE >= 6
/* No headers are at hand when clang builds for another CPU. Zeroes are an unlocked mutex. */
int pthread_mutex_lock(void *mutex);
int pthread_mutex_unlock(void *mutex);
static uint64_t mutex[8];

HELPER char *carve(uint64_t size, uint64_t flag)
{
	last_flag = flag;
	return size >> 40 ? 0 : (char *)(size << 12);
}
#endif

EXPORT int halMemAlloc(void **block, uint64_t size, uint64_t flag)
{
#if SHAPE == 1 /* early exits, then a tail jump */
	if (flag >> 56 == 255)
		return BAD_MODULE;
	return size ? take(block, size, flag) : NO_SIZE;
#elif SHAPE == 2 /* a leaf with several returns */
	if (flag >> 56 == 255)
		return BAD_MODULE;
	if (!size)
		return NO_SIZE;
	if (size >> 40)
		return NO_MEMORY;
	last_flag = flag;
	*block = (void *)(size << 12);
	return 0;
#elif SHAPE == 3 /* ways that join, and errors that leave by a jump */
	int code = flag >> 56 == 255 ? BAD_MODULE : size ? take(block, size, flag) : NO_SIZE;

	return code ? complain(code) : 0;
#elif SHAPE == 4 /* a buffer on the stack, and a retry */
	volatile char name[64];
	int code = NO_SIZE;

	name[flag & 63] = (char)(flag >> 56);
	if ((uint8_t)name[flag & 63] == 255)
		return BAD_MODULE;
	for (int attempt = 0; size && code && attempt < 3; attempt++)
		code = take(block, size, flag);
	return code;
#elif SHAPE == 6 /* stores what a helper has found, after the last test */
	char *found;

	if (flag >> 56 == 255)
		return BAD_MODULE;
	if (!size)
		return NO_SIZE;
	found = carve(size, flag);
	if (!found)
		return NO_MEMORY;
	calls++;
	*block = found;
	return 0;
#elif SHAPE == 7 /* works under a lock, which is the last thing that it lets go of */
	int code = size ? NO_MEMORY : NO_SIZE;
	char *found;

	if (flag >> 56 == 255)
		return BAD_MODULE;
	pthread_mutex_lock(mutex);
	found = carve(size, flag);
	if (found) {
		*block = found;
		code = 0;
	}
	pthread_mutex_unlock(mutex);
	return code;
#else		 /* checks after the work, each of which may end it */
	int code = flag >> 56 == 255 ? BAD_MODULE : size ? take(block, size, flag) : NO_SIZE;

	if (!code && size & 1 && calls == 0)
		__builtin_trap();
	return code;
#endif
}

EXPORT int halMemFree(void *block)
{
#if SHAPE >= 6
	if ((uintptr_t)block & 4095)
		return BAD_MODULE;
	pthread_mutex_lock(mutex);
	calls++;
	pthread_mutex_unlock(mutex);
	return 0;
#elif SHAPE % 2
	return (uintptr_t)block >> 12 << 12 == (uintptr_t)block ? 0 : complain(BAD_MODULE);
#else
	int code = complain((uintptr_t)block & 4095 ? BAD_MODULE : 0);

	calls++;
	return code;
#endif
}
