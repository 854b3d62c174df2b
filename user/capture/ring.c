#include "capture/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_RECORD_SIZE 8192

int ring__open(struct ring *ring, int fd, size_t size)
{
	size_t page = (size_t)getpagesize();
	/* The kernel repeats the data after its end so that no record wraps. Mapping only what the
	 * longest record needs of the repeat halves what counts as our resident memory.
	 */
	size_t overhang = MAX_RECORD_SIZE < page ? page : MAX_RECORD_SIZE;
	size_t map_size = page + size + (overhang < size ? overhang : size);
	void *consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	void *producer;

	if (consumer == MAP_FAILED)
		return -errno;
	producer = mmap(NULL, map_size, PROT_READ, MAP_SHARED, fd, (off_t)page);
	if (producer == MAP_FAILED) {
		int err = -errno;

		munmap(consumer, page);
		return err;
	}
	*ring = (struct ring){ fd, 0, size, consumer, producer, (char *)producer + page, map_size };
	return 0;
}

void ring__close(struct ring *ring)
{
	if (!ring->consumer)
		return;
	munmap(ring->consumer, (size_t)getpagesize());
	munmap((void *)ring->producer, ring->producer_map_size);
	ring->consumer = NULL;
}

uint64_t ring__end(const struct ring *ring)
{
	return __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
}

/* Hands the tracee of the records read so far back to the producers. */
static void release(struct ring *ring)
{
	__atomic_store_n(ring->consumer, ring->position, __ATOMIC_RELEASE);
}

const void *ring__next(struct ring *ring, uint64_t end, size_t *size)
{
	/* Producers read this word for every record, so it is written seldom. */
	if (ring->position - *ring->consumer >= ring->size / 64)
		release(ring);
	while (ring->position < end) {
		const char *header = ring->data + (ring->position & (ring->size - 1));
		uint32_t length = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);

		if (length & BPF_RINGBUF_BUSY_BIT)
			break;
		*size = length & ~(uint32_t)BPF_RINGBUF_DISCARD_BIT;
		ring->position += (BPF_RINGBUF_HDR_SZ + *size + 7) & ~7UL;
		if (!(length & BPF_RINGBUF_DISCARD_BIT))
			return header + BPF_RINGBUF_HDR_SZ;
	}
	release(ring);
	return NULL;
}
