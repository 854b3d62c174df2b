#include "analysis/caching_pools.h"

#include "util/mem.h"

static const struct {
	const char *heading, *key;
	enum cell_kind kind;
	bool is_unusual; /* so that people see it only if it is not 0 */
} figures[] = {
	{ "allocated_bytes", "allocated", CELL_BYTES, false },
	{ "requested_bytes", "requested", CELL_BYTES, false },
	{ "reserved_bytes", "reserved", CELL_BYTES, false },
	{ "largest_free_bytes", "largest_free", CELL_BYTES, false },
	{ "waiting_bytes", "waiting", CELL_BYTES, true },
	{ "waiting_blocks", "waiting_blocks", CELL_COUNT, true },
	{ "private_reserved_bytes", "private_reserved", CELL_BYTES, true },
	{ "private_allocated_bytes", "private_allocated", CELL_BYTES, true },
};

struct latest {
	pid_t pid;
	struct pool pool;
	uint64_t values[ARRAY_SIZE(figures)];
	bool is_known[ARRAY_SIZE(figures)];
};

struct caching_pools {
	struct analysis analysis;
	struct keyed latest;
};

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct caching_pools *pools = (struct caching_pools *)listener;
	struct latest *latest;

	if (reading->kind != READING_POOL || !reading->type)
		return;
	latest = keyed__at(&pools->latest, reading->process->id, (uintptr_t)reading->type,
			   (uint64_t)reading->device, sizeof(*latest));
	*latest = (struct latest){ .pid = reading->process->pid,
				   .pool = { .type = reading->type, .device = reading->device } };
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		latest->is_known[i] =
			attr_list__number(&reading->attrs, figures[i].key, &latest->values[i]);
}

static void show(struct analysis *analysis, struct view *view)
{
	view__whole_table(view, "caching_pools", "PyTorch's pools, at the last inspection");
	for_each_item(const struct latest, latest, &((struct caching_pools *)analysis)->latest) {
		view__row(view);
		view__number(view, "pid", CELL_COUNT, (uint64_t)latest->pid);
		view__pool(view, &latest->pool);
		for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
			if (figures[i].is_unusual && latest->is_known[i])
				view__caveat(view, figures[i].heading, figures[i].kind,
					     latest->values[i]);
			else
				view__maybe(view, figures[i].heading, figures[i].kind,
					    latest->values[i], latest->is_known[i]);
	}
}

static void clear(struct analysis *analysis)
{
	keyed__clear(&((struct caching_pools *)analysis)->latest);
}

struct analysis *caching_pools__new(struct stream *stream, const struct question *question)
{
	const struct analysis model = { .listener.reading = on_reading,
					.show = show,
					.clear = clear };

	return analysis__new(model, sizeof(struct caching_pools), stream, question);
}
