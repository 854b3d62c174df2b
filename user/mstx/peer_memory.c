/*
 * Our heap and region handles are addresses, and need no state. A peer's are its own, so they are
 * kept here, by ours. A process whose peer has no memory functions never comes here.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "batch.h"
#include "peer.h"

enum handle_kind {
	HEAP,
	REGION,
};

struct handle_key {
	const struct domain *domain;
	uint64_t kind;
	uint64_t ours;
};

struct handle {
	struct handle_key key;
	uint64_t theirs;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *handles;

static void lock(void)
{
	pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void hold_lock_across_fork(void)
{
	pthread_atfork(lock, unlock, unlock);
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct handle_key));
}

/* Out of memory, the handle is dropped: the peer then hears of a region by its address. */
static void remember(struct handle_key key, uint64_t theirs)
{
	struct handle *handle = malloc(sizeof(*handle));
	struct handle **node;

	if (!handle)
		return;
	handle->key = key;
	lock();
	node = tsearch(handle, &handles, compare_keys);
	if (node)
		(*node)->theirs = theirs;
	if (!node || *node != handle)
		free(handle);
	unlock();
}

/* Returns 0 for an unknown handle. */
static uint64_t recall(struct handle_key key, bool forget)
{
	struct handle **node, *handle;
	uint64_t theirs;

	lock();
	node = tfind(&key, &handles, compare_keys);
	handle = node ? *node : NULL;
	theirs = handle ? handle->theirs : 0;
	if (handle && forget) {
		tdelete(&key, &handles, compare_keys);
		free(handle);
	}
	unlock();
	return theirs;
}

static struct mstx_region_ref translate(const struct domain *domain, struct mstx_region_ref ref,
					bool forget)
{
	uint64_t theirs = recall((struct handle_key){ domain, REGION, ref.value }, forget);

	if (ref.type == MSTX_REF_HANDLE && theirs)
		ref.value = theirs;
	else
		ref.type = MSTX_REF_POINTER;
	return ref;
}

void peer__heap_register(const struct domain *domain, const struct mstx_heap_desc *desc,
			 uint64_t heap)
{
	uint64_t theirs = PEER.heap_register(domain->peer_handle, desc);

	if (theirs && !domain->ignores_handles)
		remember((struct handle_key){ domain, HEAP, heap }, theirs);
}

void peer__heap_unregister(const struct domain *domain, uint64_t heap)
{
	PEER.heap_unregister(domain->peer_handle,
			     recall((struct handle_key){ domain, HEAP, heap }, true));
}

void peer__regions_register(const struct domain *domain, const struct mstx_register_batch *batch)
{
	bool has_handles = !domain->ignores_handles;
	uint64_t heap =
		has_handles ? recall((struct handle_key){ domain, HEAP, batch->heap }, false) : 0;

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		uint64_t theirs[MSTX_PROBE_BATCH] = { 0 };
		struct mstx_register_batch chunk = {
			.heap = heap,
			.count = count,
			.ranges = batch->ranges + done,
			.handles_out = theirs,
		};

		PEER.regions_register(domain->peer_handle, &chunk);
		for (size_t i = 0; has_handles && i < count; i++)
			if (theirs[i])
				remember((struct handle_key){ domain, REGION, chunk.ranges[i].ptr },
					 theirs[i]);
	}
}

void peer__regions_unregister(const struct domain *domain,
			      const struct mstx_unregister_batch *batch)
{
	struct mstx_region_ref refs[MSTX_PROBE_BATCH];

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		for (size_t i = 0; i < count; i++)
			refs[i] = translate(domain, batch->refs[done + i], true);
		PEER.regions_unregister(domain->peer_handle,
					&(struct mstx_unregister_batch){ count, refs });
	}
}

void peer__permissions_assign(const struct domain *domain,
			      const struct mstx_permissions_batch *batch)
{
	struct mstx_permission permissions[MSTX_PROBE_BATCH];

	for (size_t done = 0, count; (count = next_chunk(batch->count, done)); done += count) {
		for (size_t i = 0; i < count; i++) {
			permissions[i] = batch->permissions[done + i];
			permissions[i].region = translate(domain, permissions[i].region, false);
		}
		PEER.permissions_assign(domain->peer_handle,
					&(struct mstx_permissions_batch){ count, permissions });
	}
}
