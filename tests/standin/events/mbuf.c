/* The driver's mbufs and queues. There is one queue, whatever its number, and it holds one mbuf. */
#include <stdlib.h>

#include "events.h"

#define NO_MEMORY 6
#define QUEUE_EMPTY 75
#define QUEUE_FULL 76

struct mbuf {
	void *data;
	uint64_t size;
};

static void *queued;

STANDIN_API int halMbufBuild(void *data, uint64_t size, void **mbuf)
{
	struct mbuf *made = malloc(sizeof(*made));

	if (!made)
		return NO_MEMORY;
	*made = (struct mbuf){ data, size };
	*mbuf = made;
	return 0;
}

STANDIN_API int halMbufUnBuild(void *mbuf, void **data, uint64_t *size)
{
	*data = ((struct mbuf *)mbuf)->data;
	*size = ((struct mbuf *)mbuf)->size;
	free(mbuf);
	return 0;
}

STANDIN_API int halMbufAllocEx(uint64_t size, unsigned int align, unsigned long flag, int group,
			       void **mbuf)
{
	int err = size > GIB ? NO_MEMORY : halMbufBuild(NULL, size, mbuf);

	STANDIN_KEEP_FRAME();
	return err;
}

int halMbufAlloc(uint64_t size, void **mbuf)
{
	return halMbufAllocEx(size, 64, 0, 0, mbuf);
}

STANDIN_API int halMbufAllocByPool(void *pool, void **mbuf)
{
	int err = halMbufBuild(pool, KIB, mbuf);

	STANDIN_KEEP_FRAME();
	return err;
}

int halMbufFree(void *mbuf)
{
	free(mbuf);
	return 0;
}

STANDIN_API int halQueueEnQueue(unsigned int device, unsigned int queue, void *mbuf)
{
	if (queued)
		return QUEUE_FULL;
	queued = mbuf;
	return 0;
}

STANDIN_API int halQueueDeQueue(unsigned int device, unsigned int queue, void **mbuf)
{
	if (!queued)
		return QUEUE_EMPTY;
	*mbuf = queued;
	queued = NULL;
	return 0;
}

STANDIN_API int halQueueEnQueueBuff(unsigned int device, unsigned int queue, void *vector,
				    int timeout)
{
	return 0;
}

STANDIN_API int halQueueDeQueueBuff(unsigned int device, unsigned int queue, void *vector,
				    int timeout)
{
	return 0;
}
