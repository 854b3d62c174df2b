/* A hint only says which process to look at. What happened to it is read from its space_state, so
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
	struct space *space;
	struct probes *probes;
	uint32_t loader_calls;	   /* when the layout was last read */
	provider_mask ever_probed; /* in this space */
	bool layout_is_stale;
	bool wants_snapshot;
	bool has_gap; /* not yet on the books */
	bool may_hold;
	bool announced;
	bool warned;
};

struct space *tracker__next_space(const struct tracker *tracker, size_t *cursor)
{
	const struct followed *process = table__next(&tracker->processes, cursor);

	return process ? process->space : NULL;
}

struct space *tracker__space(const struct tracker *tracker, pid_t pid)
{
	const struct followed *process = table__get(&tracker->processes, (uint64_t)pid);

	return process ? process->space : NULL;
}

static bool take_flag(volatile __u32 *flag)
{
	return *flag && __atomic_exchange_n(flag, 0, __ATOMIC_SEQ_CST);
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
static void unfollow(struct tracker *tracker, pid_t pid, uint32_t space_id)
{
	int map = tracker->context->programs.followed;
	uint32_t id;

	if (!bpf_map_lookup_elem(map, &pid, &id) && id == space_id)
		bpf_map_delete_elem(map, &pid);
}

static void forget(struct tracker *tracker, struct followed *process, bool exited)
{
	struct space *space = process->space;

	unfollow(tracker, process->pid, space->id);
	if (process->has_gap || (take_flag(&space->state->gap) && space->providers))
		space__note_gap(space, "thread_exit", 0);
	windows__tell_coverage(space);
	probes__free(process->probes);
	python__stop(space);
	space__end(space);
	if (exited && process->announced)
		space__announce(space, true);
	space__end_process(space, exited);
	table__take(&tracker->processes, (uint64_t)process->pid);
	free(process);
}

/* Gives the process a new space, and tells BPF to use it. */
static int begin_space(struct tracker *tracker, struct followed *process, pid_t tid, uint64_t flags)
{
	struct space *space = space__new(tracker->context, process->pid, tid);
	int err;

	if (!space)
		return -E2BIG;
	space->feed.write_oom_snapshot = snapshot__write_oom;
	space->state->may_hold = process->may_hold;
	err = bpf_map_update_elem(tracker->context->programs.followed, &process->pid, &space->id,
				  flags);
	if (err) {
		space__end(space);
		return err;
	}
	process->space = space;
	process->loader_calls = 0;
	process->ever_probed = 0;
	process->layout_is_stale = true;
	return 0;
}

/* Returns -ESRCH if the process has gone. Sets *held if it waits for us in its old space. */
static int follow_exec(struct tracker *tracker, struct followed *process, bool *held)
{
	struct space *old = process->space;
	int err = begin_space(tracker, process, process->pid, BPF_EXIST);

	*held |= take_flag(&old->state->held);
	if (err == -E2BIG)
		note_untraced(tracker, process->pid, 1);
	if (err)
		return err;
	/* An exec by any other thread takes the main one's place, and its links with it. */
	if (old->state->links_dead || old->tid != process->pid)
		probes__unlink(process->probes, old);
	if (take_flag(&old->state->gap) && old->providers)
		space__note_gap(old, "thread_exit", 0);
	probes__unbind(process->probes);
	process->space->identity = old->identity;
	process->space->share = old->share;
	python__stop(old);
	space__end(old);
	return old->state->exited ? -ESRCH : 0;
}

/* Per-process links hang on one thread, and go silent when it exits. */
static void move_anchor(struct followed *process)
{
	struct space *space = process->space;
	pid_t tid, check;

	if (proc__live_thread(process->pid, &tid) || tid == space->tid)
		return;
	space->state->gap = space->state->links_dead = 0;
	process->has_gap |= space->providers != 0;
	probes__unlink(process->probes, space);
	space->tid = tid;
	space->state->anchor = (uint32_t)tid;
	process->layout_is_stale = true;
	/* BPF cannot have noticed if it exited before it became the anchor. */
	if (proc__live_thread(process->pid, &check) || check != tid)
		space->state->gap = space->state->links_dead = 1;
}

static void warn_of_unreadable_files(struct followed *process)
{
	int err = process->space->layout.open_error;

	if (!err || process->warned)
		return;
	process->warned = true;
	context__warn(
		process->space->context, process->pid,
		"pid %d: cannot open one of its libraries (%s), so it is neither probed nor named; %s",
		process->pid, strerror(-err),
		err == -EMFILE ? "raise `ulimit -n`" : "check the security policy");
}

static void place_probes(struct tracker *tracker, struct followed *process)
{
	struct space *space = process->space;
	provider_mask before = space->providers;
	bool gained;

	if (probes__watch_loader(process->probes, space))
		space__read_layout(space);
	space->layout_changed = false;
	warn_of_unreadable_files(process);
	gained = probes__fit(process->probes, space);
	native__fit(space);
	python__fit(space);
	if (process->has_gap)
		space__note_gap(space, "thread_exit", 0);
	process->has_gap = false;
	if (before & (space->budget.suspended | probes__held_back(process->probes)))
		space__announce(space, false);
	if (!gained)
		return;
	if (tracker->context->options.programs.native_stacks)
		unwinder__preload(space->unwinder);
	snapshot__read_device_ids(space);
	/* Queued first, so that the line comes before the calls that it announces. */
	space__announce(space, false);
	process->announced = true;
	probes__activate(space);
	process->wants_snapshot |= (space->providers & ~process->ever_probed) != 0;
	process->ever_probed |= space->providers;
}

static void fit_probes(struct tracker *tracker, struct followed *process)
{
	windows__before_fitting(process->space);
	place_probes(tracker, process);
	windows__after_fitting(process->space);
}

static void read_layout(struct followed *process)
{
	struct space *space = process->space;
	uint32_t loader_calls = space->state->loader_calls;

	if (process->layout_is_stale || loader_calls != process->loader_calls) {
		process->loader_calls = loader_calls;
		process->layout_is_stale = space__read_layout(space) != 0;
	}
}

static bool maps_void_file(const struct space *space)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(&space->layout, &cursor)))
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
		struct space *space = process->space;

		if (!maps_void_file(space))
			continue;
		if (notice->time_ns && space->providers) {
			probes__unbind(process->probes);
			space__note_blindness(space, cause, notice->time_ns);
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
	bool held = take_flag(&process->space->state->held);
	pid_t pid = process->pid;
	int err = process->space->state->exited ? -ESRCH : 0;

	/* A loss must be on the books before they close. */
	if (err || process->space->state->execed)
		take_notices(tracker);
	if (!err && process->space->state->execed)
		err = follow_exec(tracker, process, &held);
	if (err) {
		forget(tracker, process, err != -E2BIG);
	} else {
		struct space *space = process->space;

		if (space->state->gap)
			move_anchor(process);
		read_layout(process);
		if (space->layout_changed || space->feed.learnt.wants_probes ||
		    probes__is_waiting(process->probes) || python__is_waiting(space))
			fit_probes(tracker, process);
		/* At the start, every process's line comes first and the next sweep does this. */
		if (process->wants_snapshot && tracker->swept_ns) {
			process->wants_snapshot = false;
			snapshot__take(space, "attach");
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
	err = begin_space(tracker, process, tid, flags);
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
	bool exited = process && process->space->state->exited;

	if (!process)
		return;
	if (!exited)
		space__note_gap(process->space, cause, 0);
	forget(tracker, process, exited);
}

static void look_at_all_followed(struct tracker *tracker)
{
	int map = tracker->context->programs.followed;
	pid_t *pids = xcalloc(MAX_SPACES, sizeof(*pids));
	size_t count = 0;

	while (count < MAX_SPACES &&
	       !bpf_map_get_next_key(map, count ? &pids[count - 1] : NULL, &pids[count]))
		count++;
	for (size_t i = 0; i < count; i++)
		look_at(tracker, pids[i]);
	free(pids);
}

/* Covers an exit that BPF saw before the process, or its anchor, was known to it. */
static void check_liveness(struct space *space)
{
	pid_t tid;
	int err = proc__live_thread(space->pid, &tid);

	if (err == -ESRCH && kill(space->pid, 0) && errno == ESRCH)
		space->state->exited = 1;
	else if (!err && space->tid == space->pid && tid != space->pid && !space->state->links_dead)
		space->state->gap = space->state->links_dead = 1;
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
		struct space *space = process->space;

		if (is_thorough)
			check_liveness(space);
		native__follow_growth(space);
		/* Nothing tells of new libraries while the dynamic loader's probe is paused. */
		if (is_thorough && space->budget.suspended & 1U << LOADER_PROBE)
			process->layout_is_stale = true;
		/* One check waiting is enough, however long the trace's reader stalls. */
		if (!tracker->context->timeline.first)
			space__check_losses(space);
		snapshot__tick(space, now);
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
		if (windows__update(process->space, &due_ns)) {
			process->space->layout_changed = true;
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
	volatile struct space_state *state = process->space->state;

	state->may_hold = 0;
	/* A probe on another CPU may have read the flag an instant ago. */
	usleep(HOLD_SETTLE_US);
	if (take_flag(&state->held))
		kill(process->pid, SIGCONT);
}

void tracker__clear(struct tracker *tracker)
{
	void **processes = table__values(&tracker->processes);

	for (size_t i = 0, count = tracker->processes.count; i < count; i++) {
		struct followed *process = processes[i];

		if (process->may_hold)
			stop_holding(process);
		forget(tracker, process, process->space->state->exited);
	}
	free(processes);
	table__clear(&tracker->processes, NULL);
}
