#include "model/oom_record.h"

#include <string.h>

#include "util/containers.h"
#include "util/mem.h"

#define TOP_COUNT 10

struct ranked {
	uint64_t score, blocks;
	const struct block *block;
};

/* Highest score first; among equals, the older block. */
struct ranking {
	struct ranked items[TOP_COUNT + 1];
	size_t count;
};

struct census {
	struct ranking largest, newest, holders;
	struct keyed all_holders; /* by pool and stack */
};

static bool outranks(const struct ranked *a, const struct ranked *b)
{
	return a->score != b->score ? a->score > b->score : a->block->id < b->block->id;
}

static void rank(struct ranking *ranking, struct ranked item)
{
	size_t at = ranking->count;

	for (; at && outranks(&item, &ranking->items[at - 1]); at--)
		ranking->items[at] = ranking->items[at - 1];
	ranking->items[at] = item;
	ranking->count += ranking->count < TOP_COUNT;
}

static bool is_on_host(const struct block_kind *kind)
{
	return kind->space && !strncmp(kind->space, "host", strlen("host"));
}

/* Whether blocks of @kind take from the memory that ran out. An unknown device may be any. */
static bool competes(const struct block_kind *kind, const struct block_kind *failed)
{
	static const char *const borrowed[] = { "HOST_REGISTERED", "IPC_IMPORT", "GGML_MAPPED" };

	for (size_t i = 0; i < ARRAY_SIZE(borrowed); i++)
		if (!strcmp(kind->type, borrowed[i]))
			return false;
	return is_on_host(kind) == is_on_host(failed) &&
	       (kind->device == failed->device || kind->device == NO_DEVICE ||
		failed->device == NO_DEVICE);
}

static void count_block(struct census *census, const struct entry *entry)
{
	const struct block *block = &entry->block;
	struct ranked *holder = keyed__at(&census->all_holders, (uintptr_t)entry__pool(entry),
					  (uintptr_t)block->stack, 0, sizeof(*holder));

	if (!holder->block || block->id < holder->block->id)
		holder->block = block;
	holder->score += block__weight(block);
	holder->blocks++;
	rank(&census->largest, (struct ranked){ block->size, 0, block });
	rank(&census->newest, (struct ranked){ block->id, 0, block });
}

static void write_ranking(const struct oom *oom, struct ledger *ledger,
			  const struct ranking *ranking, const char *type, const char *name)
{
	for (size_t i = 0; i < ranking->count; i++) {
		const struct ranked *item = &ranking->items[i];
		const struct block *block = item->block;
		const struct block_kind kind = { type, .device = block->kind->device };
		struct operation about = { .name = name,
					   .tid = oom->op.tid,
					   .stack = block->stack };
		struct attrs attrs = { 0 };

		attrs__unsigned(&attrs, "oom_id", oom->id);
		attrs__text(&attrs, "pool", block->kind->type);
		attrs__unsigned(&attrs, "size", item->blocks ? item->score : block->size);
		if (item->blocks) {
			attrs__unsigned(&attrs, "blocks", item->blocks);
		} else {
			about.address = block->address;
			attrs__time(&attrs, "timestamp", block->start_ns);
			attrs__unsigned(&attrs, "allocation_id", block->id);
		}
		ledger__event(ledger, "OOM_DETAIL", &about, &kind, &attrs);
	}
}

void oom__write_details(const struct oom *oom, struct ledger *ledger)
{
	struct census census = { 0 };

	for (size_t keyspace = 0; keyspace < KEYSPACE_COUNT; keyspace++) {
		const struct entry *entry;
		size_t cursor = 0;

		while ((entry = table__next(&ledger->entries[keyspace], &cursor)))
			if (entry->block.id && !entry__is_in_doubt(entry) &&
			    competes(entry->block.kind, &oom->op.kind))
				count_block(&census, entry);
	}
	for (size_t i = 0; i < census.all_holders.count; i++)
		rank(&census.holders, *(struct ranked *)census.all_holders.items[i]);
	write_ranking(oom, ledger, &census.largest, "OOM_TOP_ALLOC", "OOM_TopAlloc");
	write_ranking(oom, ledger, &census.newest, "OOM_RECENT_ALLOC", "OOM_RecentAlloc");
	write_ranking(oom, ledger, &census.holders, "OOM_TOP_HOLDER", "OOM_TopHolder");
	keyed__clear(&census.all_holders);
}

void oom__write_trigger(const struct oom *oom, struct ledger *ledger)
{
	const struct operation *op = &oom->op;
	const struct block_kind kind = { "OOM_TRIGGER", .device = op->kind.device };
	const struct operation about = { .name = "OOM_Trigger",
					 .tid = op->tid,
					 .stack = op->stack };
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "oom_id", oom->id);
	attrs__text(&attrs, "func", op->name);
	attrs__if_known(&attrs, "req_size", op->requested_size, op->requested_size);
	attrs__signed(&attrs, "code", oom->code);
	attrs__unsigned(&attrs, "suppressed", oom->suppressed);
	ledger__event(ledger, "OOM_DETAIL", &about, &kind, &attrs);
}
