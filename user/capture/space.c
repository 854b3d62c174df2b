#include "capture/space.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "util/sizes.h"
#include "providers/oom.h"
#include "util/clock.h"
#include "util/mem.h"

#define LAYOUT_ATTEMPTS 8

static const char *const loss_names[LOSS_CAUSE_COUNT] = {
	[LOSS_RING_FULL] = "ring_full",
	[LOSS_THREAD_TABLE_FULL] = "too_many_threads",
	[LOSS_NESTING_TOO_DEEP] = "nesting_too_deep",
	[LOSS_UNREADABLE_ARGUMENT] = "unreadable_argument",
	[LOSS_STACK_OVERFLOW] = "stack_overflow",
	[LOSS_SAMPLE_TABLE_FULL] = "too_many_samples",
};

static void reread_layout(void *space)
{
	space__read_layout(space);
}

static uint32_t free_id(struct context *context)
{
	for (int tries = 0; tries <= MAX_SPACES; tries++) {
		uint32_t id = ++context->last_space_id;

		if (id && !context->spaces[id % MAX_SPACES])
			return id;
	}
	return 0;
}

struct space *space__new(struct context *context, pid_t pid, pid_t tid)
{
	uint32_t id = free_id(context);
	struct unwinder_options options;
	struct space *space;

	if (!id)
		return NULL;
	space = xcalloc(1, sizeof(*space));
	space->context = context;
	space->id = id;
	space->pid = pid;
	space->tid = tid;
	space->state = &context->programs.spaces[id % MAX_SPACES];
	*space->state = (struct space_state){
		.id = id,
		.salt = unwind_mix(unwind_mix(now_ns()) + id),
		.anchor = (uint32_t)tid,
		.host_pid = context->kernel.pid_namespace ? 0 : (uint32_t)pid,
	};
	options = (struct unwinder_options){
		.rules = context->programs.rules,
		.catalog = &context->model->stream.catalog,
		.layout = &space->layout,
		.salt = space->state->salt,
		.code_address_mask = context->programs.code_address_mask,
		.reread_layout = reread_layout,
		.context = space,
	};
	space->unwinder = unwinder__new(&options);
	space->feed.books = books__new(context->model, pid);
	context->spaces[id % MAX_SPACES] = space;
	return space;
}

struct space *space__find(const struct context *context, uint32_t id)
{
	struct space *space = context->spaces[id % MAX_SPACES];

	return space && space->id == id ? space : NULL;
}

struct anchor space__anchor(const struct space *space)
{
	return (struct anchor){ &space->context->kernel, space->context->linker, space->pid,
				space->tid };
}

int space__attach(const struct space *space, enum uprobe_program program, struct links *links,
		  struct link_request request)
{
	const struct anchor anchor = space__anchor(space);

	return programs__attach(&space->context->programs, program, links, &anchor, request);
}

int space__read_layout(struct space *space)
{
	volatile struct space_state *state = space->state;

	for (int attempt = 0; attempt < LAYOUT_ATTEMPTS; attempt++) {
		struct layout_reading reading;
		uint32_t epoch = state->epoch;
		int err = layout_reading__take(space->tid, &reading);
		bool is_current;

		if (err)
			return err;
		/* By now the PID may be another program's. */
		if (space->ended_ns || state->execed || state->exited) {
			layout_reading__clear(&reading);
			return -ESRCH;
		}
		/* Code that went without the dynamic loader saying so. */
		if (epoch == space->layout.epoch && layout__has_lost_code(&space->layout, &reading))
			__atomic_fetch_add(&state->epoch, 1, __ATOMIC_SEQ_CST);
		is_current = state->epoch == epoch;
		if (is_current)
			layout__update(&space->layout, &reading, epoch, space->context->modules,
				       space->tid);
		layout_reading__clear(&reading);
		if (is_current) {
			space->layout_changed = true;
			return 0;
		}
	}
	return -EAGAIN;
}

void space__note_library(struct space *space, const struct library_record *record)
{
	struct layout *layout = &space->layout;

	if (layout->read_ns < record->time_ns)
		space__read_layout(space);
	if (!layout__has_library(layout, record->bias, record->epoch) &&
	    memchr(record->path, 0, sizeof(record->path)))
		layout__add_departed(layout, space->context->modules, record->path, record->bias,
				     record->dynamic, record->epoch);
}

static void write_loss(struct space *space, const char *cause, uint32_t count, bool casts_doubt)
{
	if (casts_doubt)
		feed__forget_pending(&space->feed);
	books__lose(space->feed.books, (struct loss){ cause, count, .casts_doubt = casts_doubt });
}

/* Returns how many it wrote. */
static uint32_t write_counted(struct space *space, enum loss_cause cause, uint32_t limit)
{
	uint32_t count = space->state->lost[cause] - space->lost_written[cause];

	count = count < limit ? count : limit;
	if (count)
		write_loss(space, loss_names[cause], count, cause < LOSS_STACK_OVERFLOW);
	space->lost_written[cause] += count;
	return count;
}

void space__account_losses(struct space *space, uint32_t losses)
{
	uint32_t left = losses - space->losses_seen;

	if ((int32_t)left <= 0)
		return;
	space->losses_seen = losses;
	for (int cause = 0; cause < LOSS_STACK_OVERFLOW; cause++)
		left -= write_counted(space, cause, left);
}

struct loss_check {
	struct space *space;
	uint32_t losses;
	uint64_t time_ns;
};

static void run_loss_check(void *argument)
{
	const struct loss_check *check = argument;

	stream__advance(&check->space->context->model->stream, check->time_ns);
	space__account_losses(check->space, check->losses);
	for (int cause = LOSS_STACK_OVERFLOW; cause < LOSS_CAUSE_COUNT; cause++)
		write_counted(check->space, cause, UINT32_MAX);
}

void space__check_losses(struct space *space)
{
	/* Read before the ring position, so that every block it could touch comes first. */
	struct loss_check check = { space, space->state->losses, now_ns() };
	bool is_due = false;

	for (int cause = 0; cause < LOSS_CAUSE_COUNT; cause++)
		is_due |= space->state->lost[cause] != space->lost_written[cause];
	if (is_due)
		memcpy(timeline__add(&space->context->timeline, run_loss_check, sizeof(check)),
		       &check, sizeof(check));
}

struct gap {
	struct space *space;
	const char *cause;
	provider_mask mask;
	uint64_t time_ns;
	double weight; /* for a pause: how many blocks each of its window's stands for */
};

/* Takes a keyspace's blocks out of BPF's table of sampled ones, which all processes share. */
static void forget_samples(struct space *space, unsigned int keyspace)
{
	const struct ledger *ledger = books__ledger(space->feed.books);
	const struct entry *entry;
	size_t cursor = 0;

	while (ledger->model->sample_bytes &&
	       (entry = table__next(&ledger->entries[keyspace], &cursor))) {
		const struct sample_key key = { entry->key, space->id, keyspace };

		bpf_map_delete_elem(space->context->programs.sampled, &key);
	}
}

/* With windows for days on end, the blocks in doubt would pile up. */
static void forget_keyspaces(struct space *space, uint32_t keyspaces)
{
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		if (keyspaces & 1U << i) {
			forget_samples(space, i);
			ledger__close_keyspace(books__ledger(space->feed.books), i, BLOCK_UNKNOWN);
		}
	}
}

static void run_gap(void *argument)
{
	const struct gap *gap = argument;

	stream__advance(&gap->space->context->model->stream, gap->time_ns);
	feed__forget_pending(&gap->space->feed);
	if (gap->mask)
		books__lose_keyspaces(gap->space->feed.books, gap->cause,
				      provider_keyspaces(gap->mask));
	else
		write_loss(gap->space, gap->cause, 1, true);
}

/* A pool that also reports to a provider which stays on may lose nothing. */
static uint32_t keyspaces_fed_by(const struct space *space, provider_mask mask)
{
	uint32_t keyspaces = 0;

	for (size_t i = 0; i < provider_count; i++) {
		unsigned int layer = 0;

		if (!(mask & 1U << i))
			continue;
		for (size_t row = 0; row < providers[i]->row_count; row++)
			layer = MAX(layer, providers[i]->rows[row].layer);
		keyspaces |= provider_keyspaces(1U << i) &
			     ~books__routed_above(space->feed.books, layer);
	}
	return keyspaces;
}

static void run_pause(void *argument)
{
	const struct gap *gap = argument;
	struct space *space = gap->space;
	struct stream *stream = &space->context->model->stream;
	struct survival *survival = &books__ledger(space->feed.books)->survival;
	uint32_t keyspaces = keyspaces_fed_by(space, gap->mask);

	stream__advance(stream, gap->time_ns);
	feed__forget_pending(&space->feed);
	survival__end_window(survival, keyspaces, gap->weight);
	books__lose_keyspaces(space->feed.books, gap->cause, keyspaces);
	survival__begin_pause(survival, stream);
	forget_keyspaces(space, keyspaces);
}

void space__note_pause(struct space *space, provider_mask mask)
{
	struct gap *gap = timeline__add(&space->context->timeline, run_pause, sizeof(*gap));

	*gap = (struct gap){ space, "overhead_budget", mask, now_ns(),
			     budget__end_window(&space->budget, mask) };
}

void space__note_gap(struct space *space, const char *cause, provider_mask mask)
{
	struct gap *gap = timeline__add(&space->context->timeline, run_gap, sizeof(*gap));

	*gap = (struct gap){ space, cause, mask, .time_ns = now_ns() };
}

void space__note_blindness(struct space *space, const char *cause, uint64_t from_ns)
{
	struct gap *gap = timeline__add(&space->context->timeline, run_gap, sizeof(*gap));

	*gap = (struct gap){ space, cause, .time_ns = from_ns };
	/* The records of an earlier time may not have been read yet. */
	if (space->blind_until_ns <= space->context->model->stream.now_ns ||
	    from_ns < space->blind_from_ns)
		space->blind_from_ns = from_ns;
	space->blind_until_ns = now_ns();
}

struct announcement {
	struct model *model;
	struct proc_identity identity;
	provider_mask providers;
	bool exited;
	uint64_t time_ns;
};

static void tell(const struct announcement *item, struct listener *writer)
{
	const struct proc_identity *who = &item->identity;
	struct process *process = model__process(item->model, who->pid);
	const char *names[MAX_PROVIDERS + 1], *routes[MAX_PROVIDERS + 1];
	const struct process_note note = { item->exited,      item->time_ns, who->comm, who->cgroup,
					   who->container_id, who->ns_pid,   routes,	names };

	provider_names(item->providers, names);
	provider_routes(item->providers, routes);
	if (writer)
		writer->process_noted(writer, process, &note);
	else
		stream__note_process(&item->model->stream, process, &note);
}

static void run_announcement(void *argument)
{
	const struct announcement *item = argument;

	stream__advance(&item->model->stream, item->time_ns);
	tell(item, NULL);
}

void space__restate(struct space *space, struct listener *writer)
{
	const struct announcement item = { space->context->model, .identity = space->identity,
					   .providers = space->providers,
					   .time_ns = space->context->model->stream.now_ns };

	if (space->identity.pid)
		tell(&item, writer);
	ledger__restate(books__ledger(space->feed.books), writer);
}

void space__announce(struct space *space, bool exited)
{
	struct proc_identity identity;
	struct announcement *item;

	if (!exited && !proc__identity(space->tid, &identity))
		space->identity = identity;
	space->identity.pid = space->pid;
	item = timeline__add(&space->context->timeline, run_announcement, sizeof(*item));
	*item = (struct announcement){ space->context->model, space->identity, space->providers,
				       exited, now_ns() };
}

struct farewell {
	struct model *model;
	pid_t pid;
	bool has_exited;
};

static void run_farewell(void *argument)
{
	const struct farewell *item = argument;

	model__end_process(item->model, item->pid, item->has_exited);
}

void space__end_process(struct space *space, bool has_exited)
{
	struct farewell *item =
		timeline__add(&space->context->timeline, run_farewell, sizeof(*item));

	*item = (struct farewell){ space->context->model, space->pid, has_exited };
}

void space__get_stats(const struct space *space, struct process_stats *stats)
{
	const struct ledger *ledger = books__ledger(space->feed.books);
	const struct budget *budget = &space->budget;

	*stats = (struct process_stats){ space->pid, .traced_ns = budget->traced_ns,
					 .covered_ns = budget->covered_ns,
					 .overhead_ns = budget->overhead_ns };
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		stats->allocated[i].blocks =
			ledger->allocated[i].blocks + space->state->unsent[i].count;
		stats->allocated[i].bytes =
			size_sum(ledger->allocated[i].bytes, space->state->unsent[i].bytes);
	}
}

static void add_to_totals(struct space *space)
{
	struct model *model = space->context->model;
	struct process_stats stats;

	space__get_stats(space, &stats);
	model->traced_ns += stats.traced_ns;
	model->covered_ns += stats.covered_ns;
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		model->allocated[i].blocks += stats.allocated[i].blocks;
		model->allocated[i].bytes =
			size_sum(model->allocated[i].bytes, stats.allocated[i].bytes);
		forget_samples(space, i);
	}
}

static void run_end(void *argument)
{
	struct space *space = *(struct space **)argument;
	bool has_gone = space->state->exited || space->state->execed;

	stream__advance(&space->context->model->stream, space->ended_ns);
	add_to_totals(space);
	if (space->python)
		space->free_python(space);
	ooms__finish(&space->feed, has_gone);
	books__close(space->feed.books, has_gone ? BLOCK_LEFT : BLOCK_LIVE);
	space->state->id = 0;
	space->context->spaces[space->id % MAX_SPACES] = NULL;
	unwinder__free(space->unwinder);
	layout__clear(&space->layout);
	table__clear(&space->baselines, free);
	feed__clear(&space->feed);
	free(space);
}

void space__end(struct space *space)
{
	struct timeline *timeline = &space->context->timeline;

	space->ended_ns = now_ns();
	space__check_losses(space);
	*(struct space **)timeline__add(timeline, run_end, sizeof(void *)) = space;
}
