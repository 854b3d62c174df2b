/* Reads a BPF ring buffer. Unlike libbpf's reader it exposes positions, so that other work can be
 * ordered against the records, and it stops when asked even if producers keep going.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How long to yield to a writer that was preempted in the middle of a record. */
#define RING_PAUSE_US 200

struct ring {
	int fd;
	uint64_t position; /* of the next record to read */
	size_t size;
	uint64_t *consumer;
	const uint64_t *producer;
	const char *data;
	size_t producer_map_size;
};

/* No record may be larger than two 4 KiB pages. Does not take @fd. */
int ring__open(struct ring *ring, int fd, size_t size);
void ring__close(struct ring *ring);

/* Every record that has been begun so far lies before this position. */
uint64_t ring__end(const struct ring *ring);
/* The next record before @end; NULL at @end or at one that is still being written. It stays valid
 * until the next call.
 */
const void *ring__next(struct ring *ring, uint64_t end, size_t *size);
