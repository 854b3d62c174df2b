#include "model/oom_record.h"

#include <string.h>

#include "util/containers.h"
#include "util/mem.h"

#define TOP_COUNT 10

/* A block, or without one, all the blocks of its origin. */
struct ranked {
	uint64_t score, id;
	const struct origin *origin;
	const struct block *block;
};

/* Highest score first; among equals, the older. */
struct ranking {
	struct ranked items[TOP_COUNT + 1];
	size_t count;
};

struct rankings {
	int device; /* that ran out */
	struct ranking largest, newest, holders;
};

static bool outranks(const struct ranked *a, const struct ranked *b)
{
	return a->score != b->score ? a->score > b->score : a->id < b->id;
}

static void rank(struct ranking *ranking, struct ranked item)
{
	size_t at = ranking->count;

	for (; at && outranks(&item, &ranking->items[at - 1]); at--)
		ranking->items[at] = ranking->items[at - 1];
	ranking->items[at] = item;
	ranking->count += ranking->count < TOP_COUNT;
}

/* Whether blocks of @pool take from the memory that ran out. An unknown device may be any. */
static bool competes(const struct pool *pool, int device)
{
	return pool->type->role != ROLE_BORROWED &&
	       (pool->device == NO_DEVICE) == (device == NO_DEVICE) &&
	       (pool->device == device || pool->device == UNKNOWN_DEVICE ||
		device == UNKNOWN_DEVICE);
}

static void rank_block(void *context, const struct block *block)
{
	struct rankings *rankings = context;

	if (!competes(block->origin->pool, rankings->device))
		return;
	rank(&rankings->largest, (struct ranked){ block->size, block->id, block->origin, block });
	rank(&rankings->newest, (struct ranked){ block->id, block->id, block->origin, block });
}

static void write_ranking(const struct oom *oom, struct ledger *ledger,
			  const struct ranking *ranking, const struct type *type, const char *name)
{
	for (size_t i = 0; i < ranking->count; i++) {
		const struct ranked *item = &ranking->items[i];
		const struct block *block = item->block;
		const struct origin *origin = item->origin;
		const struct block_kind kind = { type, .device = origin->pool->device };
		struct operation about = {
			.name = name, .tid = oom->op.tid, .stack = origin->stack, .block = block
		};
		struct attrs attrs = { 0 };

		attrs__unsigned(&attrs, "oom_id", oom->id);
		attrs__text(&attrs, "pool", origin->pool->type->name);
		attrs__unsigned(&attrs, "size", block ? block->size : item->score);
		if (!block) {
			attrs__unsigned(&attrs, "blocks", tally__blocks(&origin->sums.held));
		} else {
			about.address = block->address;
			attrs__time(&attrs, "timestamp", block->start_ns);
			attrs__unsigned(&attrs, "allocation_id", block->id);
		}
		ledger__event(ledger, EVENT_OOM_DETAIL, &about, &kind, &attrs);
	}
}

void oom__write_details(const struct oom *oom, struct ledger *ledger)
{
	const struct block_kind *failed = &oom->op.kind;
	const struct process *process = ledger__process(ledger);
	struct rankings rankings = { .device = memory_device(failed->device, failed->type,
							     failed->space) };

	process__visit_blocks(process, rank_block, &rankings);
	for_each_item(const struct origin, origin, &process->origins)
		if (origin->sums.held.samples && competes(origin->pool, rankings.device))
			rank(&rankings.holders,
			     (struct ranked){ origin->sums.held.bytes, origin->id, origin, NULL });
	write_ranking(oom, ledger, &rankings.largest, TYPE(OOM_TOP_ALLOC), "OOM_TopAlloc");
	write_ranking(oom, ledger, &rankings.newest, TYPE(OOM_RECENT_ALLOC), "OOM_RecentAlloc");
	write_ranking(oom, ledger, &rankings.holders, TYPE(OOM_TOP_HOLDER), "OOM_TopHolder");
}

void oom__write_trigger(const struct oom *oom, struct ledger *ledger)
{
	const struct operation *op = &oom->op;
	const struct block_kind kind = { TYPE(OOM_TRIGGER), .device = op->kind.device };
	const struct operation about = { .name = "OOM_Trigger",
					 .tid = op->tid,
					 .stack = op->stack };
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "oom_id", oom->id);
	attrs__text(&attrs, "func", op->name);
	attrs__if_known(&attrs, "req_size", op->requested_size, op->requested_size);
	attrs__signed(&attrs, "code", oom->code);
	attrs__unsigned(&attrs, "suppressed", oom->suppressed);
	ledger__event(ledger, EVENT_OOM_DETAIL, &about, &kind, &attrs);
}
