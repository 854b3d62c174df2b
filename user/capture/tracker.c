/* A hint only says which process to look at. What happened to it is read from its tracee_state, so
 * hints may be late, repeated or lost, and a reused PID cannot be taken for its former owner.
 */
#include "capture/tracker.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "capture/interpreters.h"
#include "capture/native.h"
#include "capture/probes.h"
#include "capture/snapshot.h"
#include "capture/windows.h"
#include "capture/warnings.h"
#include "target/module.h"
#include "util/clock.h"
#include "util/mem.h"

#define SWEEP_INTERVAL_NS (50 * NS_PER_MS)
#define MIN_WINDOW_CHECK_NS (2 * NS_PER_MS)
#define HOLD_SETTLE_US 10000
#define LIVENESS_INTERVAL_NS NS_PER_SECOND

struct followed {
	pid_t pid;
	struct tracee *tracee;
	struct probes *probes;
	uint32_t loader_calls;	   /* when the layout was last read */
	provider_mask ever_probed; /* in this tracee */
	bool layout_is_stale;
	bool wants_snapshot;
	bool has_gap; /* not yet in the ledger */
	bool may_hold;
	bool announced;
	bool warned;
};

struct tracee *tracker__next_tracee(const struct tracker *tracker, size_t *cursor)
{
	const struct followed *process = table__next(&tracker->processes, cursor);

	return process ? process->tracee : NULL;
}

struct tracee *tracker__tracee(const struct tracker *tracker, pid_t pid)
{
	const struct followed *process = table__get(&tracker->processes, (uint64_t)pid);

	return process ? process->tracee : NULL;
}

static bool take_flag(volatile __u32 *flag)
{
	return *flag && __atomic_exchange_n(flag, 0, __ATOMIC_SEQ_CST);
}

/* For the last look at a tracee. */
static bool is_held(const volatile struct tracee_state *state)
{
	return state->held || state->execed == EXECED_AND_HELD;
}

struct untraced {
	struct model *model;
	pid_t pid; /* 0 if not known */
	uint32_t count;
	uint64_t time_ns;
};

static void run_untraced(void *argument)
{
	const struct untraced *item = argument;
	struct model *model = item->model;
	bool is_new = !table__get(&model->processes, (uint64_t)item->pid);

	stream__advance(&model->stream, item->time_ns);
	stream__loss(&model->stream, item->pid ? model__process(model, item->pid) : NULL,
		     (struct loss){ "too_many_processes", .count = item->count });
	if (is_new)
		model__end_process(model, item->pid, false);
}

static void note_untraced(struct tracker *tracker, pid_t pid, uint32_t count)
{
	struct untraced *item =
		timeline__add(&tracker->context->timeline, run_untraced, sizeof(*item));

	*item = (struct untraced){ tracker->context->model, pid, count, now_ns() };
}

/* Removes the process's entry in BPF only if that is not already a successor's. */
static void unfollow(struct tracker *tracker, pid_t pid, uint32_t tracee_id)
{
	int map = tracker->context->programs.followed;
	uint32_t id;

	if (!bpf_map_lookup_elem(map, &pid, &id) && id == tracee_id)
		bpf_map_delete_elem(map, &pid);
}

static void forget(struct tracker *tracker, struct followed *process, bool exited)
{
	struct tracee *tracee = process->tracee;

	unfollow(tracker, process->pid, tracee->id);
	if (process->has_gap || (take_flag(&tracee->state->gap) && tracee->providers))
		tracee__note_gap(tracee, "thread_exit", 0);
	windows__tell_coverage(tracee);
	probes__free(process->probes);
	python__stop(tracee);
	tracee__end(tracee);
	if (exited && process->announced)
		tracee__announce(tracee, true);
	tracee__end_process(tracee, exited);
	table__take(&tracker->processes, (uint64_t)process->pid);
	free(process);
}

/* Gives the process a new tracee, and tells BPF to use it. */
static int begin_tracee(struct tracker *tracker, struct followed *process, pid_t tid,
			uint64_t flags)
{
	struct tracee *tracee = tracee__new(tracker->context, process->pid, tid);
	int err;

	if (!tracee)
		return -E2BIG;
	tracee->reader.write_oom_snapshot = snapshot__write_oom;
	tracee->state->tracer_pid = process->may_hold ? (uint32_t)getpid() : 0;
	err = bpf_map_update_elem(tracker->context->programs.followed, &process->pid, &tracee->id,
				  flags);
	if (err) {
		tracee__end(tracee);
		return err;
	}
	process->tracee = tracee;
	process->loader_calls = 0;
	process->ever_probed = 0;
	process->layout_is_stale = true;
	return 0;
}

/* Returns -ESRCH if the process has gone. Sets *held if it waits for us in its old tracee. */
static int follow_exec(struct tracker *tracker, struct followed *process, bool *held)
{
	struct tracee *old = process->tracee;
	int err = begin_tracee(tracker, process, process->pid, BPF_EXIST);

	*held |= is_held(old->state);
	if (err == -E2BIG)
		note_untraced(tracker, process->pid, 1);
	if (err)
		return err;
	/* An exec by any other thread takes the main one's place, and its links with it. */
	if (old->state->links_dead || old->tid != process->pid)
		probes__unlink(process->probes, old);
	if (take_flag(&old->state->gap) && old->providers)
		tracee__note_gap(old, "thread_exit", 0);
	probes__unbind(process->probes);
	process->tracee->identity = old->identity;
	process->tracee->share = old->share;
	python__stop(old);
	tracee__end(old);
	return old->state->exited ? -ESRCH : 0;
}

/* Per-process links hang on one thread, and go silent when it exits. */
static void move_anchor(struct followed *process)
{
	struct tracee *tracee = process->tracee;
	pid_t tid, check;

	if (proc__live_thread(process->pid, &tid) || tid == tracee->tid)
		return;
	tracee->state->gap = tracee->state->links_dead = 0;
	process->has_gap |= tracee->providers != 0;
	probes__unlink(process->probes, tracee);
	tracee->tid = tid;
	tracee->state->anchor = (uint32_t)tid;
	process->layout_is_stale = true;
	/* BPF cannot have noticed if it exited before it became the anchor. */
	if (proc__live_thread(process->pid, &check) || check != tid)
		tracee->state->gap = tracee->state->links_dead = 1;
}

static void warn_of_unreadable_files(struct followed *process)
{
	int err = process->tracee->layout.open_error;

	if (!err || process->warned)
		return;
	process->warned = true;
	context__warn(
		process->tracee->context, process->pid,
		"pid %d: cannot open one of its libraries (%s), so it is neither probed nor named; %s",
		process->pid, strerror(-err),
		err == -EMFILE ? "raise `ulimit -n`" : "check the security policy");
}

static void place_probes(struct tracker *tracker, struct followed *process)
{
	struct tracee *tracee = process->tracee;
	provider_mask before = tracee->providers;
	bool gained;

	if (probes__watch_loader(process->probes, tracee))
		tracee__read_layout(tracee);
	tracee->layout_changed = false;
	warn_of_unreadable_files(process);
	gained = probes__fit(process->probes, tracee);
	native__fit(tracee);
	python__fit(tracee);
	if (process->has_gap)
		tracee__note_gap(tracee, "thread_exit", 0);
	process->has_gap = false;
	if (before & (tracee->budget.suspended | probes__held_back(process->probes)))
		tracee__announce(tracee, false);
	if (!gained)
		return;
	if (tracker->context->options.programs.native_stacks)
		unwinder__preload(tracee->unwinder);
	snapshot__read_device_ids(tracee);
	/* Queued first, so that the line comes before the calls that it announces. */
	tracee__announce(tracee, false);
	process->announced = true;
	probes__activate(tracee);
	process->wants_snapshot |= (tracee->providers & ~process->ever_probed) != 0;
	process->ever_probed |= tracee->providers;
}

static void fit_probes(struct tracker *tracker, struct followed *process)
{
	windows__before_fitting(process->tracee);
	place_probes(tracker, process);
	windows__after_fitting(process->tracee);
}

static void read_layout(struct followed *process)
{
	struct tracee *tracee = process->tracee;
	uint32_t loader_calls = tracee->state->loader_calls;

	if (process->layout_is_stale || loader_calls != process->loader_calls) {
		process->loader_calls = loader_calls;
		process->layout_is_stale = tracee__read_layout(tracee) != 0;
	}
}

static bool maps_void_file(const struct tracee *tracee)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(&tracee->layout, &cursor)))
		if (module__is_void(mapping->module))
			return true;
	return false;
}

/* Has the file opened and probed afresh. Only a process that still maps it has lost anything. */
static void take_notice(struct tracker *tracker, const struct notice *notice)
{
	const char *cause = notice->file == EVERY_FILE ? "probes_killed" : "library_written";
	struct module *module = NULL;
	struct followed *process;
	size_t cursor = 0;

	while ((process = table__next(&tracker->processes, &cursor)))
		read_layout(process);
	while ((module = module_set__next(tracker->context->modules, module)))
		if (notice->file == EVERY_FILE || notice->file == module__id(module))
			module__void(module);
	for (cursor = 0; (process = table__next(&tracker->processes, &cursor));) {
		struct tracee *tracee = process->tracee;

		if (!maps_void_file(tracee))
			continue;
		if (notice->time_ns && tracee->providers) {
			probes__unbind(process->probes);
			tracee__note_blindness(tracee, cause, notice->time_ns);
		}
		process->layout_is_stale = true;
		read_layout(process);
		if (!process->layout_is_stale)
			fit_probes(tracker, process);
	}
}

static void take_notices(struct tracker *tracker)
{
	struct notice notice;

	while (linker__next_notice(tracker->context->linker, &notice))
		take_notice(tracker, &notice);
}

static void refresh(struct tracker *tracker, struct followed *process)
{
	/* Taken before looking: a hold that begins later has libraries that this look may miss. */
	bool held = take_flag(&process->tracee->state->held);
	pid_t pid = process->pid;
	int err = process->tracee->state->exited ? -ESRCH : 0;

	/* A loss must be in the ledger before it closes. */
	if (err || process->tracee->state->execed)
		take_notices(tracker);
	if (!err && process->tracee->state->execed)
		err = follow_exec(tracker, process, &held);
	if (err) {
		forget(tracker, process, err != -E2BIG);
	} else {
		struct tracee *tracee = process->tracee;

		if (tracee->state->gap)
			move_anchor(process);
		read_layout(process);
		if (tracee->layout_changed || tracee->reader.learnt.wants_probes ||
		    probes__is_waiting(process->probes) || python__is_waiting(tracee))
			fit_probes(tracker, process);
		/* At the start, every process's line comes first and the next sweep does this. */
		if (process->wants_snapshot && tracker->swept_ns) {
			process->wants_snapshot = false;
			snapshot__take(tracee, "attach");
		}
	}
	if (held)
		kill(pid, SIGCONT);
}

static int adopt(struct tracker *tracker, pid_t pid, bool may_hold, uint64_t flags)
{
	struct followed *process;
	pid_t tid;
	bool is_ours = pid == getpid() || pid == linker__keeper_pid(tracker->context->linker);
	int err = is_ours ? -EDEADLK : proc__live_thread(pid, &tid);

	if (err)
		return err;
	process = xcalloc(1, sizeof(*process));
	process->pid = pid;
	process->may_hold = may_hold;
	err = begin_tracee(tracker, process, tid, flags);
	if (err) {
		if (err == -E2BIG) {
			unfollow(tracker, pid, 0);
			note_untraced(tracker, pid, 1);
		}
		free(process);
		return err;
	}
	process->probes = probes__new(tracker->context, pid);
	table__put(&tracker->processes, (uint64_t)pid, process);
	/* Until its exec, our child has only our own code. */
	if (may_hold)
		process->layout_is_stale = false;
	else
		refresh(tracker, process);
	return 0;
}

static void look_at(struct tracker *tracker, pid_t pid)
{
	struct followed *process = table__get(&tracker->processes, (uint64_t)pid);
	uint32_t id;

	if (process)
		refresh(tracker, process);
	if (!table__get(&tracker->processes, (uint64_t)pid) &&
	    !bpf_map_lookup_elem(tracker->context->programs.followed, &pid, &id))
		adopt(tracker, pid, false, BPF_EXIST);
}

int tracker__follow(struct tracker *tracker, pid_t pid, bool may_hold)
{
	look_at(tracker, pid);
	if (table__get(&tracker->processes, (uint64_t)pid))
		return 0;
	return adopt(tracker, pid, may_hold, BPF_ANY);
}

void tracker__unfollow(struct tracker *tracker, pid_t pid, const char *cause)
{
	struct followed *process = table__get(&tracker->processes, (uint64_t)pid);
	bool exited = process && process->tracee->state->exited;

	if (!process)
		return;
	if (!exited)
		tracee__note_gap(process->tracee, cause, 0);
	forget(tracker, process, exited);
}

static void look_at_all_followed(struct tracker *tracker)
{
	int map = tracker->context->programs.followed;
	pid_t *pids = xcalloc(MAX_TRACEES, sizeof(*pids));
	size_t count = 0;

	while (count < MAX_TRACEES &&
	       !bpf_map_get_next_key(map, count ? &pids[count - 1] : NULL, &pids[count]))
		count++;
	for (size_t i = 0; i < count; i++)
		look_at(tracker, pids[i]);
	free(pids);
}

/* Covers an exit that BPF saw before the process, or its anchor, was known to it. */
static void check_liveness(struct tracee *tracee)
{
	pid_t tid;
	int err = proc__live_thread(tracee->pid, &tid);

	if (err == -ESRCH && kill(tracee->pid, 0) && errno == ESRCH)
		tracee->state->exited = 1;
	else if (!err && tracee->tid == tracee->pid && tid != tracee->pid &&
		 !tracee->state->links_dead)
		tracee->state->gap = tracee->state->links_dead = 1;
}

static void sweep(struct tracker *tracker, uint64_t now)
{
	const volatile struct control *control = tracker->context->programs.control;
	bool is_thorough = now - tracker->checked_ns >= LIVENESS_INTERVAL_NS;
	void **processes = table__values(&tracker->processes);
	uint32_t children_lost = control->children_lost;

	tracker->swept_ns = now;
	if (is_thorough)
		tracker->checked_ns = now;
	for (size_t i = 0, count = tracker->processes.count; i < count; i++) {
		struct followed *process = processes[i];
		struct tracee *tracee = process->tracee;

		if (is_thorough)
			check_liveness(tracee);
		native__follow_growth(tracee);
		/* Nothing tells of new libraries while the dynamic loader's probe is paused. */
		if (is_thorough && tracee->budget.suspended & 1U << LOADER_PROBE)
			process->layout_is_stale = true;
		/* One check waiting is enough, however long the trace's reader stalls. */
		if (!tracker->context->timeline.first)
			tracee__check_losses(tracee);
		snapshot__tick(tracee, now);
		refresh(tracker, process);
	}
	free(processes);
	if (is_thorough)
		native__tidy(tracker->context);
	if (control->hints_lost != tracker->hints_lost) {
		tracker->hints_lost = control->hints_lost;
		look_at_all_followed(tracker);
	}
	if (children_lost != tracker->children_lost)
		note_untraced(tracker, 0, children_lost - tracker->children_lost);
	tracker->children_lost = children_lost;
}

/* A window is over in less time than there is between two sweeps, so it has a timer. */
static void update_windows(struct tracker *tracker)
{
	void **processes = table__values(&tracker->processes);
	size_t count = tracker->processes.count;
	uint64_t due_ns = UINT64_MAX, soonest_ns;
	struct itimerspec timer = { 0 };

	for_each_in(struct followed, process, processes, count) {
		if (windows__update(process->tracee, &due_ns)) {
			process->tracee->layout_changed = true;
			refresh(tracker, process);
		}
	}
	free(processes);
	soonest_ns = now_ns() + MIN_WINDOW_CHECK_NS;
	tracker->windows_due_ns = due_ns == UINT64_MAX ? 0 :
				  due_ns > soonest_ns  ? due_ns :
							 soonest_ns;
	timer.it_value = (struct timespec){ (time_t)(tracker->windows_due_ns / NS_PER_SECOND),
					    (long)(tracker->windows_due_ns % NS_PER_SECOND) };
	if (tracker->windows_due_ns)
		timerfd_settime(tracker->context->window_timer, TFD_TIMER_ABSTIME, &timer, NULL);
}

void tracker__update(struct tracker *tracker)
{
	struct ring *hints = &tracker->context->programs.hints;
	uint64_t end = ring__end(hints), now;
	const struct hint_record *hint;
	size_t size;

	take_notices(tracker);
	while ((hint = ring__next(hints, end, &size)))
		look_at(tracker, (pid_t)hint->pid);
	now = now_ns();
	if (now - tracker->swept_ns >= SWEEP_INTERVAL_NS ||
	    (tracker->windows_due_ns && now >= tracker->windows_due_ns))
		update_windows(tracker);
	if (now - tracker->swept_ns >= SWEEP_INTERVAL_NS)
		sweep(tracker, now);
}

static void stop_holding(struct followed *process)
{
	volatile struct tracee_state *state = process->tracee->state;

	state->tracer_pid = 0;
	/* A probe on another CPU may have read it an instant ago. */
	usleep(HOLD_SETTLE_US);
	if (is_held(state))
		kill(process->pid, SIGCONT);
}

void tracker__clear(struct tracker *tracker)
{
	void **processes = table__values(&tracker->processes);

	for (size_t i = 0, count = tracker->processes.count; i < count; i++) {
		struct followed *process = processes[i];

		if (process->may_hold)
			stop_holding(process);
		forget(tracker, process, process->tracee->state->exited);
	}
	free(processes);
	table__clear(&tracker->processes, NULL);
}
