#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

uint64_t amount__error(const struct amount *amount)
{
	return (uint64_t)(1.96 * sqrt(amount->variance));
}

const char *keyspace__name(enum keyspace keyspace)
{
	static const char *const names[KEYSPACE_COUNT] = {
		[KEYS_ASCEND_MEMORY] = "ascend",
		[KEYS_ASCEND_HANDLES] = "ascend-physical",
		[KEYS_ASCEND_REGISTERED] = "ascend-registered",
		[KEYS_ASCEND_IPC] = "ascend-ipc",
		[KEYS_GGML] = "ggml",
		[KEYS_TORCH_CPU] = "torch-cpu",
		[KEYS_TORCH_NPU] = "torch-npu",
		[KEYS_ATB] = "atb",
		[KEYS_MINDSPORE] = "mindspore",
		[KEYS_MSTX] = "mstx",
		[KEYS_CUDA_MEMORY] = "cuda",
		[KEYS_CUDA_HANDLES] = "cuda-physical",
		[KEYS_CUDA_REGISTERED] = "cuda-registered",
		[KEYS_TORCH_CUDA] = "torch-cuda",
		[KEYS_LIBC] = "libc",
		[KEYS_LIBC_MMAP] = "libc-mmap",
		[KEYS_MBUF] = "mbuf",
	};

	return names[keyspace] ?: "other";
}

struct model *model__new(struct sink *sink)
{
	struct model *model = xcalloc(1, sizeof(*model));

	model->sink = sink;
	return model;
}

void model__free(struct model *model)
{
	if (!model)
		return;
	for (size_t i = 0; i < model->pool_count; i++)
		free(model->pools[i]);
	free(model->pools);
	free(model->holders);
	intern__clear(&model->holder_set);
	queues__clear(&model->queues);
	stack_set__clear(&model->stacks);
	free(model);
}

uint64_t model__advance(struct model *model, uint64_t time_ns)
{
	if (time_ns > model->time_ns)
		model->time_ns = time_ns;
	return model->time_ns;
}

void model__event(struct model *model, const struct event *event)
{
	model->events++;
	model->sink->event(model->sink, event);
}

void model__loss(struct model *model, const struct loss *loss)
{
	model->lost += loss->count;
	model->sink->loss(model->sink, loss);
}

static int compare_pool(const struct pool_total *pool, const char *type, int device)
{
	/* As unsigned, NO_DEVICE sorts last. */
	if (pool->device != device)
		return (unsigned int)pool->device < (unsigned int)device ? -1 : 1;
	return strcmp(pool->type, type);
}

struct pool_total *model__pool(struct model *model, const char *type, int device)
{
	struct pool_total *pool;
	size_t at = 0;

	while (at < model->pool_count && compare_pool(model->pools[at], type, device) < 0)
		at++;
	if (at < model->pool_count && !compare_pool(model->pools[at], type, device))
		return model->pools[at];

	pool = xcalloc(1, sizeof(*pool));
	pool->type = type;
	pool->device = device;
	model->pools = array_grow(model->pools, model->pool_count, sizeof(void *));
	memmove(&model->pools[at + 1], &model->pools[at],
		(model->pool_count++ - at) * sizeof(void *));
	model->pools[at] = pool;
	return pool;
}

static void add_block(struct amount *amount, const struct block *block)
{
	uint64_t weight = block__weight(block);

	amount->blocks++;
	amount->bytes = size_sum(amount->bytes, weight);
	/* Horvitz and Thompson's estimate. */
	amount->variance += (double)weight * (double)(weight - block->size);
}

void model__count_leftover(struct model *model, struct pool_total *pool, const struct block *block,
			   enum block_state state)
{
	const struct holder key = { .pool = pool, .stack = block->stack };
	size_t key_size = offsetof(struct holder, live);
	struct holder *holder;
	bool is_new;

	holder = intern__bytes(&model->holder_set, &key, key_size, sizeof(key) - key_size, &is_new);
	if (is_new) {
		model->holders = array_grow(model->holders, model->holder_count, sizeof(void *));
		model->holders[model->holder_count++] = holder;
	}
	add_block(state == BLOCK_LIVE ? &pool->live : &pool->unknown, block);
	add_block(state == BLOCK_LIVE ? &holder->live : &holder->unknown, block);
}

static int compare_holders(const void *left, const void *right)
{
	const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;

	if (a->live.bytes != b->live.bytes)
		return a->live.bytes > b->live.bytes ? -1 : 1;
	return (a->unknown.bytes < b->unknown.bytes) - (a->unknown.bytes > b->unknown.bytes);
}

void model__rank_holders(struct model *model)
{
	if (model->holder_count)
		qsort(model->holders, model->holder_count, sizeof(void *), compare_holders);
}
