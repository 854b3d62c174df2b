#include "capture/tracee.h"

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

static void reread_layout(void *tracee)
{
	tracee__read_layout(tracee);
}

static uint32_t free_id(struct context *context)
{
	for (int tries = 0; tries <= MAX_TRACEES; tries++) {
		uint32_t id = ++context->last_tracee_id;

		if (id && !context->tracees[id % MAX_TRACEES])
			return id;
	}
	return 0;
}

struct tracee *tracee__new(struct context *context, pid_t pid, pid_t tid)
{
	uint32_t id = free_id(context);
	struct unwinder_options options;
	struct tracee *tracee;

	if (!id)
		return NULL;
	tracee = xcalloc(1, sizeof(*tracee));
	tracee->context = context;
	tracee->id = id;
	tracee->pid = pid;
	tracee->tid = tid;
	tracee->state = &context->programs.tracees[id % MAX_TRACEES];
	*tracee->state = (struct tracee_state){
		.id = id,
		.salt = unwind_mix(unwind_mix(now_ns()) + id),
		.anchor = (uint32_t)tid,
		.host_pid = context->kernel.pid_namespace ? 0 : (uint32_t)pid,
	};
	options = (struct unwinder_options){
		.rules = context->programs.rules,
		.catalog = &context->model->stream.catalog,
		.layout = &tracee->layout,
		.salt = tracee->state->salt,
		.code_address_mask = context->programs.code_address_mask,
		.reread_layout = reread_layout,
		.context = tracee,
	};
	tracee->unwinder = unwinder__new(&options);
	tracee->reader.matcher = matcher__new(context->model, pid);
	context->tracees[id % MAX_TRACEES] = tracee;
	return tracee;
}

struct tracee *tracee__find(const struct context *context, uint32_t id)
{
	struct tracee *tracee = context->tracees[id % MAX_TRACEES];

	return tracee && tracee->id == id ? tracee : NULL;
}

struct anchor tracee__anchor(const struct tracee *tracee)
{
	return (struct anchor){ &tracee->context->kernel, tracee->context->linker, tracee->pid,
				tracee->tid };
}

int tracee__attach(const struct tracee *tracee, enum uprobe_program program, struct links *links,
		   struct link_request request)
{
	const struct anchor anchor = tracee__anchor(tracee);

	return programs__attach(&tracee->context->programs, program, links, &anchor, request);
}

int tracee__read_layout(struct tracee *tracee)
{
	volatile struct tracee_state *state = tracee->state;

	for (int attempt = 0; attempt < LAYOUT_ATTEMPTS; attempt++) {
		struct layout_reading reading;
		uint32_t epoch = state->epoch;
		int err = layout_reading__take(tracee->tid, &reading);
		bool is_current;

		if (err)
			return err;
		/* By now the PID may be another program's. */
		if (tracee->ended_ns || state->execed || state->exited) {
			layout_reading__clear(&reading);
			return -ESRCH;
		}
		/* Code that went without the dynamic loader saying so. */
		if (epoch == tracee->layout.epoch &&
		    layout__has_lost_code(&tracee->layout, &reading))
			__atomic_fetch_add(&state->epoch, 1, __ATOMIC_SEQ_CST);
		is_current = state->epoch == epoch;
		if (is_current)
			layout__update(&tracee->layout, &reading, epoch, tracee->context->modules,
				       tracee->tid);
		layout_reading__clear(&reading);
		if (is_current) {
			tracee->layout_changed = true;
			return 0;
		}
	}
	return -EAGAIN;
}

void tracee__note_library(struct tracee *tracee, const struct library_record *record)
{
	struct layout *layout = &tracee->layout;

	if (layout->read_ns < record->time_ns)
		tracee__read_layout(tracee);
	if (!layout__has_library(layout, record->bias, record->epoch) &&
	    memchr(record->path, 0, sizeof(record->path)))
		layout__add_departed(layout, tracee->context->modules, record->path, record->bias,
				     record->dynamic, record->epoch);
}

static void write_loss(struct tracee *tracee, const char *cause, uint32_t count, bool casts_doubt)
{
	if (casts_doubt)
		call_reader__forget_pending(&tracee->reader);
	matcher__lose(tracee->reader.matcher,
		      (struct loss){ cause, count, .casts_doubt = casts_doubt });
}

/* Returns how many it wrote. */
static uint32_t write_counted(struct tracee *tracee, enum loss_cause cause, uint32_t limit)
{
	uint32_t count = tracee->state->lost[cause] - tracee->lost_written[cause];

	count = count < limit ? count : limit;
	if (count)
		write_loss(tracee, loss_names[cause], count, cause < LOSS_STACK_OVERFLOW);
	tracee->lost_written[cause] += count;
	return count;
}

void tracee__account_losses(struct tracee *tracee, uint32_t losses)
{
	uint32_t left = losses - tracee->losses_seen;

	if ((int32_t)left <= 0)
		return;
	tracee->losses_seen = losses;
	for (int cause = 0; cause < LOSS_STACK_OVERFLOW; cause++)
		left -= write_counted(tracee, cause, left);
}

struct loss_check {
	struct tracee *tracee;
	uint32_t losses;
	uint64_t time_ns;
};

static void run_loss_check(void *argument)
{
	const struct loss_check *check = argument;

	stream__advance(&check->tracee->context->model->stream, check->time_ns);
	tracee__account_losses(check->tracee, check->losses);
	for (int cause = LOSS_STACK_OVERFLOW; cause < LOSS_CAUSE_COUNT; cause++)
		write_counted(check->tracee, cause, UINT32_MAX);
}

void tracee__check_losses(struct tracee *tracee)
{
	/* Read before the ring position, so that every block it could touch comes first. */
	struct loss_check check = { tracee, tracee->state->losses, now_ns() };
	bool is_due = false;

	for (int cause = 0; cause < LOSS_CAUSE_COUNT; cause++)
		is_due |= tracee->state->lost[cause] != tracee->lost_written[cause];
	if (is_due)
		memcpy(timeline__add(&tracee->context->timeline, run_loss_check, sizeof(check)),
		       &check, sizeof(check));
}

struct gap {
	struct tracee *tracee;
	const char *cause;
	provider_mask mask;
	uint64_t time_ns;
	double weight; /* for a pause: how many blocks each of its window's stands for */
};

/* Takes a keyspace's blocks out of BPF's table of sampled ones, which all processes share. */
static void forget_samples(struct tracee *tracee, unsigned int keyspace)
{
	const struct ledger *ledger = matcher__ledger(tracee->reader.matcher);
	const struct entry *entry;
	size_t cursor = 0;

	while (ledger->model->sample_bytes &&
	       (entry = table__next(&ledger->entries[keyspace], &cursor))) {
		const struct sample_key key = { entry->key, tracee->id, keyspace };

		bpf_map_delete_elem(tracee->context->programs.sampled, &key);
	}
}

/* With windows for days on end, the blocks in doubt would pile up. */
static void forget_keyspaces(struct tracee *tracee, uint32_t keyspaces)
{
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		if (keyspaces & 1U << i) {
			forget_samples(tracee, i);
			ledger__close_keyspace(matcher__ledger(tracee->reader.matcher), i,
					       BLOCK_UNKNOWN);
		}
	}
}

static void run_gap(void *argument)
{
	const struct gap *gap = argument;

	stream__advance(&gap->tracee->context->model->stream, gap->time_ns);
	call_reader__forget_pending(&gap->tracee->reader);
	if (gap->mask)
		matcher__lose_keyspaces(gap->tracee->reader.matcher, gap->cause,
					provider_keyspaces(gap->mask));
	else
		write_loss(gap->tracee, gap->cause, 1, true);
}

/* A pool that also reports to a provider which stays on may lose nothing. */
static uint32_t keyspaces_touched_by(const struct tracee *tracee, provider_mask mask)
{
	uint32_t keyspaces = 0;

	for (size_t i = 0; i < provider_count; i++) {
		unsigned int layer = 0;

		if (!(mask & 1U << i))
			continue;
		for (size_t row = 0; row < providers[i]->row_count; row++)
			layer = MAX(layer, providers[i]->rows[row].layer);
		keyspaces |= provider_keyspaces(1U << i) &
			     ~matcher__routed_above(tracee->reader.matcher, layer);
	}
	return keyspaces;
}

static void run_pause(void *argument)
{
	const struct gap *gap = argument;
	struct tracee *tracee = gap->tracee;
	struct stream *stream = &tracee->context->model->stream;
	struct survival *survival = &matcher__ledger(tracee->reader.matcher)->survival;
	uint32_t keyspaces = keyspaces_touched_by(tracee, gap->mask);

	stream__advance(stream, gap->time_ns);
	call_reader__forget_pending(&tracee->reader);
	survival__end_window(survival, keyspaces, gap->weight);
	matcher__lose_keyspaces(tracee->reader.matcher, gap->cause, keyspaces);
	survival__begin_pause(survival, stream);
	forget_keyspaces(tracee, keyspaces);
}

void tracee__note_pause(struct tracee *tracee, provider_mask mask)
{
	struct gap *gap = timeline__add(&tracee->context->timeline, run_pause, sizeof(*gap));

	*gap = (struct gap){ tracee, "overhead_budget", mask, now_ns(),
			     budget__end_window(&tracee->budget, mask) };
}

void tracee__note_gap(struct tracee *tracee, const char *cause, provider_mask mask)
{
	struct gap *gap = timeline__add(&tracee->context->timeline, run_gap, sizeof(*gap));

	*gap = (struct gap){ tracee, cause, mask, .time_ns = now_ns() };
}

void tracee__note_blindness(struct tracee *tracee, const char *cause, uint64_t from_ns)
{
	struct gap *gap = timeline__add(&tracee->context->timeline, run_gap, sizeof(*gap));

	*gap = (struct gap){ tracee, cause, .time_ns = from_ns };
	/* The records of an earlier time may not have been read yet. */
	if (tracee->blind_until_ns <= tracee->context->model->stream.now_ns ||
	    from_ns < tracee->blind_from_ns)
		tracee->blind_from_ns = from_ns;
	tracee->blind_until_ns = now_ns();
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

void tracee__restate(struct tracee *tracee, struct listener *writer)
{
	const struct announcement item = { tracee->context->model, .identity = tracee->identity,
					   .providers = tracee->providers,
					   .time_ns = tracee->context->model->stream.now_ns };

	if (tracee->identity.pid)
		tell(&item, writer);
	ledger__restate(matcher__ledger(tracee->reader.matcher), writer);
}

void tracee__announce(struct tracee *tracee, bool exited)
{
	struct proc_identity identity;
	struct announcement *item;

	if (!exited && !proc__identity(tracee->tid, &identity))
		tracee->identity = identity;
	tracee->identity.pid = tracee->pid;
	item = timeline__add(&tracee->context->timeline, run_announcement, sizeof(*item));
	*item = (struct announcement){ tracee->context->model, tracee->identity, tracee->providers,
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

void tracee__end_process(struct tracee *tracee, bool has_exited)
{
	struct farewell *item =
		timeline__add(&tracee->context->timeline, run_farewell, sizeof(*item));

	*item = (struct farewell){ tracee->context->model, tracee->pid, has_exited };
}

void tracee__get_stats(const struct tracee *tracee, struct process_stats *stats)
{
	const struct ledger *ledger = matcher__ledger(tracee->reader.matcher);
	const struct budget *budget = &tracee->budget;

	*stats = (struct process_stats){ tracee->pid, .traced_ns = budget->traced_ns,
					 .covered_ns = budget->covered_ns,
					 .overhead_ns = budget->overhead_ns };
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		stats->allocated[i].blocks =
			ledger->allocated[i].blocks + tracee->state->unsent[i].count;
		stats->allocated[i].bytes =
			size_sum(ledger->allocated[i].bytes, tracee->state->unsent[i].bytes);
	}
}

static void add_to_totals(struct tracee *tracee)
{
	struct model *model = tracee->context->model;
	struct process_stats stats;

	tracee__get_stats(tracee, &stats);
	model->traced_ns += stats.traced_ns;
	model->covered_ns += stats.covered_ns;
	for (int i = 0; i < KEYSPACE_COUNT; i++) {
		model->allocated[i].blocks += stats.allocated[i].blocks;
		model->allocated[i].bytes =
			size_sum(model->allocated[i].bytes, stats.allocated[i].bytes);
		forget_samples(tracee, i);
	}
}

static void run_end(void *argument)
{
	struct tracee *tracee = *(struct tracee **)argument;
	bool has_gone = tracee->state->exited || tracee->state->execed;

	stream__advance(&tracee->context->model->stream, tracee->ended_ns);
	add_to_totals(tracee);
	if (tracee->python)
		tracee->free_python(tracee);
	ooms__finish(&tracee->reader, has_gone);
	matcher__close(tracee->reader.matcher, has_gone ? BLOCK_LEFT : BLOCK_LIVE);
	tracee->state->id = 0;
	tracee->context->tracees[tracee->id % MAX_TRACEES] = NULL;
	unwinder__free(tracee->unwinder);
	layout__clear(&tracee->layout);
	table__clear(&tracee->baselines, free);
	call_reader__clear(&tracee->reader);
	free(tracee);
}

void tracee__end(struct tracee *tracee)
{
	struct timeline *timeline = &tracee->context->timeline;

	tracee->ended_ns = now_ns();
	tracee__check_losses(tracee);
	*(struct tracee **)timeline__add(timeline, run_end, sizeof(void *)) = tracee;
}
