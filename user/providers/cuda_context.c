#include "providers/cuda_context.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

#define DESTROYED "context_destroyed"
/* A block's group is its context: the handle of one that was seen created, or one of these. */
#define UNKNOWN_CONTEXT 1
#define PRIMARY_CONTEXT(device) (2 + (uint64_t)(device))

struct gpu_context {
	uint64_t handle; /* 0 if unknown */
	int device;
	bool is_created; /* otherwise it is taken for the device's primary one */
};

struct gpu_thread {
	struct gpu_context current, pushed_down; /* what lies deeper is not kept */
	struct device_memory memory;		 /* as it was told on an unknown device */
};

struct cuda_contexts {
	struct table by_handle; /* those whose device is known */
	struct table threads;
	uint32_t references[MAX_USER_DEVICES]; /* to each primary context, at least */
	uint64_t released;		       /* a bit for each that may have lost its last */
	uint64_t asker; /* the first context or thread to ask about an unknown device's memory */
};

static const struct gpu_context unknown = { .device = NO_DEVICE };

static void clear(void *state)
{
	struct cuda_contexts *contexts = state;

	table__clear(&contexts->threads, free);
	table__clear(&contexts->by_handle, free);
}

static void lose_context(struct call_reader *reader, uint64_t group)
{
	matcher__lose_group(reader->matcher, DESTROYED,
			    provider_keyspaces(provider_bit(&cuda_provider)), group);
}

/* The process has outlived its releases of contexts, so they were no part of its exit. */
static void settle(struct call_reader *reader, void *state)
{
	struct cuda_contexts *contexts = state;

	for (; contexts->released; contexts->released &= contexts->released - 1) {
		lose_context(reader, PRIMARY_CONTEXT(__builtin_ctzll(contexts->released)));
		lose_context(reader, UNKNOWN_CONTEXT);
	}
}

static struct cuda_contexts *contexts_of(struct call_reader *reader)
{
	static const struct provider_state kind = { sizeof(struct cuda_contexts), clear, settle };

	return call_reader__state(reader, &kind);
}

static struct gpu_thread *thread_of(struct call_reader *reader, pid_t tid)
{
	struct cuda_contexts *contexts = contexts_of(reader);
	struct table *threads = &contexts->threads;
	struct gpu_thread *thread;

	/* A switch or a release may be among the calls that went unseen. */
	if (matcher__take_gaps(reader->matcher, 1U << cuda_memory_keys.number)) {
		table__clear(threads, free);
		memset(contexts->references, 0, sizeof(contexts->references));
	}
	thread = table__get(threads, (uint64_t)tid);
	if (!thread) {
		thread = xcalloc(1, sizeof(*thread));
		thread->current = thread->pushed_down = unknown;
		table__put(threads, (uint64_t)tid, thread);
	}
	return thread;
}

static void remember(struct call_reader *reader, struct gpu_context context)
{
	if (context.handle)
		free(table__put(&contexts_of(reader)->by_handle, context.handle,
				memcpy(xcalloc(1, sizeof(context)), &context, sizeof(context))));
}

static struct gpu_context current_of(struct call_reader *reader, const struct gpu_thread *thread)
{
	const struct gpu_context *known =
		table__get(&contexts_of(reader)->by_handle, thread->current.handle);
	struct gpu_context context = known ? *known : thread->current;

	call_reader__use_devices(reader);
	if (context.device == NO_DEVICE && reader->has_one_device)
		context.device = 0;
	return context;
}

static void switch_to(struct gpu_thread *thread, struct gpu_context context)
{
	thread->current = context;
	thread->memory.total = 0;
}

/* Somebody holds a primary context that is in use, even if no call has shown who. */
static void note_use(struct cuda_contexts *contexts, int device)
{
	contexts->references[device] = contexts->references[device] ?: 1;
}

void cuda_contexts__place(struct call_reader *reader, struct operation *op)
{
	struct gpu_context context = current_of(reader, thread_of(reader, op->tid));
	struct block_kind *kind = &op->kind;

	settle(reader, contexts_of(reader));
	if (strcmp(kind->space, "host") != 0)
		kind->device = context.device;
	call_reader__add_host_device(reader, &cuda_driver, kind);
	/* Stream-ordered memory belongs to no context, and outlives them all. */
	if (!strcmp(kind->alloc_type, "pool"))
		return;
	kind->group = context.is_created ? context.handle : UNKNOWN_CONTEXT;
	if (!context.is_created && context.device != NO_DEVICE) {
		kind->group = PRIMARY_CONTEXT(context.device);
		note_use(contexts_of(reader), context.device);
	}
}

static void learn_device(struct call_reader *reader, struct gpu_thread *thread, int device)
{
	const struct gpu_context *known =
		table__get(&contexts_of(reader)->by_handle, thread->current.handle);

	/* A context never changes its device, so the thread has left it unseen. */
	if (known && known->device != device)
		switch_to(thread, unknown);
	thread->current.device = device;
	if (!known)
		remember(reader, thread->current);
	note_use(contexts_of(reader), device);
}

void cuda_contexts__learn(struct call_reader *reader, const struct operation *op)
{
	struct operation *segment = matcher__held(reader->matcher, op->tid);
	struct gpu_thread *thread = thread_of(reader, op->tid);
	int device = op->kind.device;

	if (device < 0 || device >= MAX_USER_DEVICES)
		return;
	learn_device(reader, thread, device);
	if (segment && op->address - segment->address < segment->size)
		cuda_contexts__place(reader, segment);
	/* Before it reports a failure, the pool has just asked. An older answer may be outdated. */
	if (thread->memory.total && (!op->address || !call_reader__device_memory(reader, device))) {
		call_reader__note_device_memory(reader, device, thread->memory.total,
						thread->memory.free);
		call_reader__forget_device_memory(reader, NO_DEVICE);
	}
	thread->memory.total = 0;
}

void cuda_contexts__take_memory_info(struct call_reader *reader, const struct call *call,
				     struct operation *op)
{
	const struct device_memory memory = { call->operands[1], call->operands[0] };
	struct gpu_thread *thread = thread_of(reader, op->tid);
	struct gpu_context context = current_of(reader, thread);
	uint64_t asker = context.handle ?: (uint64_t)op->tid, *first = &contexts_of(reader)->asker;

	if (call->kind != RECORD_SUCCEEDED)
		return;
	call_reader__note_device_memory(reader, context.device, memory.total, memory.free);
	if (context.device != NO_DEVICE)
		return;
	thread->memory = memory;
	/* Two askers may mean two devices, and one figure cannot stand for both. */
	*first = !*first || *first == asker ? asker : UINT64_MAX;
	if (*first != asker)
		call_reader__forget_device_memory(reader, NO_DEVICE);
}

static void close_context(struct call_reader *reader, const struct call *call, struct operation *op,
			  uint64_t group)
{
	op->address = op->key = 0;
	op->kind.group = group;
	call_reader__apply(reader, call, op);
	if (call->kind == RECORD_SUCCEEDED)
		lose_context(reader, UNKNOWN_CONTEXT);
}

static void destroy(struct call_reader *reader, const struct call *call, struct operation *op)
{
	uint64_t handle = op->address;
	const struct gpu_context *known = table__get(&contexts_of(reader)->by_handle, handle);
	struct gpu_thread *thread = thread_of(reader, op->tid);

	close_context(reader, call, op, handle);
	if (call->kind != RECORD_SUCCEEDED)
		return;
	/* It is older than the attach, and its blocks may have been taken for a primary one's. */
	if (!known || !known->is_created)
		lose_context(reader, ANY_GROUP);
	free(table__take(&contexts_of(reader)->by_handle, handle));
	if (thread->current.handle == handle)
		switch_to(thread, thread->pushed_down);
	thread->pushed_down = unknown;
}

/* The last release ends a primary context. Those from before the attach were not counted. */
static void release(struct cuda_contexts *contexts, int device)
{
	if (!contexts->references[device] || !--contexts->references[device])
		contexts->released |= 1ULL << device;
}

void cuda_contexts__take(struct call_reader *reader, const struct call *call, struct operation *op)
{
	enum context_call what = call->row->variant;
	const struct gpu_context named = { op->address, (int)op->size, what == CONTEXT_CREATE };
	const struct gpu_context bare = { op->address, NO_DEVICE, false };
	struct gpu_thread *thread = thread_of(reader, op->tid);

	if (what == CONTEXT_RESET)
		close_context(reader, call, op, PRIMARY_CONTEXT((uint32_t)named.device));
	if (what == CONTEXT_DESTROY)
		destroy(reader, call, op);
	if (call->kind != RECORD_SUCCEEDED || (uint32_t)named.device >= MAX_USER_DEVICES)
		return;
	if (what == CONTEXT_CREATE || what == CONTEXT_RETAIN)
		remember(reader, named);
	if (what == CONTEXT_CREATE || what == CONTEXT_PUSH)
		thread->pushed_down = thread->current;
	if (what == CONTEXT_CREATE || what == CONTEXT_PUSH || what == CONTEXT_SET)
		switch_to(thread, bare);
	if (what == CONTEXT_POP) {
		switch_to(thread, thread->pushed_down);
		thread->pushed_down = unknown;
	}
	if (what == CONTEXT_RETAIN)
		contexts_of(reader)->references[named.device]++;
	if (what == CONTEXT_RELEASE)
		release(contexts_of(reader), named.device);
	if (what == CONTEXT_SET_DEVICE)
		learn_device(reader, thread, named.device);
}
