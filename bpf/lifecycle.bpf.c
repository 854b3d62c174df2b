/* Follows fork, exec, exit and the dynamic loader. Each hook notes the fact in the process's
 * tracee_state at once, so that stale probes and rules stop applying, and then hints the tracer.
 */
#include "threads.h"

/* Values of r_debug.r_state. */
#define RT_CONSISTENT 0
#define RT_DELETE 2
#define STATE_AFTER_MAP 16 /* in r_debug */
#define MAX_LIBRARIES 1024
#define MAX_NEW_LIBRARIES 16

/* The tracee of each followed process; 0 for a child that the tracer has not seen yet. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_TRACEES);
	__type(key, __u32);
	__type(value, __u32);
} followed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 * 1024);
} hint_ring SEC(".maps");

__noinline int namespace_id(__u64 pid_address)
{
	struct pid *pid = (struct pid *)pid_address;
	char *numbers = (char *)pid + bpf_core_field_offset(pid->numbers);
	__u32 deepest = BPF_CORE_READ(pid, level);

	for (__u32 level = 1; level <= MAX_PID_NAMESPACE_LEVEL && level <= deepest; level++) {
		struct upid *upid =
			(struct upid *)(numbers + (__u64)level * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(upid, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline void hint(__u32 pid)
{
	struct hint_record record = { .pid = pid };

	if (bpf_ringbuf_output(&hint_ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP))
		__sync_fetch_and_add(&control.hints_lost, 1);
}

static __always_inline struct tracee_state *tracee_of(__u32 pid)
{
	const __u32 *id = bpf_map_lookup_elem(&followed, &pid);

	return id ? find_tracee(*id) : NULL;
}

__noinline __u32 running_tracee(__u32 pid)
{
	const struct tracee_state *tracee = tracee_of(pid);

	return tracee && !tracee->execed && !tracee->links_dead ? tracee->id : 0;
}

__noinline int count_stray_trap(void)
{
	struct tracee_state *tracee = tracee_of(pid_of(current_task()));

	if (tracee)
		__sync_fetch_and_add(&tracee->stray_traps, 1);
	return 0;
}

__noinline int count_interpreter_trap(void)
{
	struct tracee_state *tracee = tracee_of(pid_of(current_task()));

	if (tracee)
		__sync_fetch_and_add(&tracee->interpreter_traps, 1);
	return 0;
}

/* Whether a stop is sure to end: by the tracer, or by the signal that the kernel sends at its
 * death. The probes outlast a tracer that is killed, and a change of user or group clears that
 * signal.
 */
static __always_inline int will_be_continued(struct task_struct *task, __u32 tracer_pid)
{
	struct task_struct *parent = BPF_CORE_READ(task, real_parent);

	return BPF_CORE_READ(task, pdeath_signal) == SIGCONT && pid_of(parent) == tracer_pid &&
	       !(BPF_CORE_READ(parent, signal, flags) & SIGNAL_GROUP_EXIT);
}

/* Only for the command that the tracer started, and only while it has one thread: a stop makes
 * some system calls of other threads fail with EINTR.
 */
static __always_inline int hold(struct task_struct *task, __u32 tracer_pid)
{
	if (!tracer_pid || BPF_CORE_READ(task, signal, nr_threads) != 1 ||
	    !will_be_continued(task, tracer_pid) || bpf_send_signal(SIGSTOP))
		return 0;
	/* This program can be preempted, and the tracer may have died meanwhile. */
	if (!will_be_continued(task, tracer_pid))
		bpf_send_signal(SIGCONT);
	return 1;
}

SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *child = (struct task_struct *)ctx->args[1];
	__u32 pid, unseen = 0;

	if (!settings.follow_children || BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid))
		return 0;
	pid = pid_of(current_task());
	if (!bpf_map_lookup_elem(&followed, &pid))
		return 0;
	pid = tid_of(child);
	if (bpf_map_update_elem(&followed, &pid, &unseen, BPF_ANY))
		__sync_fetch_and_add(&control.children_lost, 1);
	else
		hint(pid);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = current_task();
	__u32 old_tid = (__u32)ctx->args[1], pid = pid_of(task);
	struct tracee_state *tracee = tracee_of(pid);

	drop_thread(old_tid);
	if (!tracee)
		return 0;
	tracee->execed = hold(task, tracee->tracer_pid) ? EXECED_AND_HELD : EXECED;
	hint(pid);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args *ctx)
{
	struct task_struct *task = current_task();
	__u32 host_tid = (__u32)bpf_get_current_pid_tgid(), pid = pid_of(task);
	struct tracee_state *tracee = tracee_of(pid);

	drop_thread(host_tid);
	if (!BPF_CORE_READ(task, signal, live.counter)) {
		if (tracee)
			tracee->exited = 1;
		if (!bpf_map_delete_elem(&followed, &pid))
			hint(pid);
	} else if (tracee && tracee->anchor == tid_of(task)) {
		tracee->links_dead = 1;
		/* When an exit or an exec takes the other threads too, nothing goes unseen. */
		if (BPF_CORE_READ(task, flags) & PF_SIGNALED ||
		    BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT)
			return 0;
		tracee->gap = 1;
		hint(pid);
	}
	return 0;
}

/* The start of struct link_map, which is the same in every dynamic loader. */
struct link {
	__u64 bias, name, dynamic, next, previous;
};

__noinline int send_library(__u32 tracee_id, __u32 epoch, __u64 bias, __u64 name, __u64 dynamic)
{
	struct library_record *record = bpf_ringbuf_reserve(&stack_ring, sizeof(*record), 0);

	if (!record)
		return 0;
	record->kind = RECORD_LIBRARY;
	record->tracee = tracee_id;
	record->epoch = epoch;
	record->time_ns = bpf_ktime_get_ns();
	record->bias = bias;
	record->dynamic = dynamic;
	bpf_probe_read_user_str(record->path, sizeof(record->path), (const void *)name);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return 0;
}

/* A process can load a library, allocate and exit before the tracer has read its mappings. */
static __always_inline void send_new_libraries(struct tracee_state *tracee)
{
	__u64 last = 0, next = read_user_word(tracee->loader_state - STATE_AFTER_MAP);
	__u32 known = tracee->libraries;

	/* Counted in the map, where the verifier does not follow each value through the next loop.
	 */
	tracee->libraries = 0;
	for (int i = 0; next && i < MAX_LIBRARIES; i++) {
		last = next;
		next = read_user_word(last + __builtin_offsetof(struct link, next));
		__sync_fetch_and_add(&tracee->libraries, 1);
	}
	__sync_fetch_and_add(&tracee->libraries_read, tracee->libraries);
	for (__u32 i = 0; i < MAX_NEW_LIBRARIES && tracee->libraries - i > known; i++) {
		struct link link;

		if (bpf_probe_read_user(&link, sizeof(link), (const void *)last))
			break;
		send_library(tracee->id, tracee->epoch, link.bias, link.name, link.dynamic);
		last = link.previous;
	}
}

/* On _dl_debug_state, which the dynamic loader calls before and after it changes the mappings. */
SEC("uprobe")
int on_loader(struct pt_regs *regs)
{
	struct task_struct *task = current_task();
	__u32 pid = pid_of(task), state = RT_CONSISTENT;
	struct tracee_state *tracee = tracee_of(pid);

	if (!tracee || tracee->execed)
		return 0;
	__sync_fetch_and_add(&tracee->loader_traps, 1);
	bpf_probe_read_user(&state, sizeof(state), (const void *)tracee->loader_state);
	/* The unmapping gets an epoch of its own, so that no epoch has two files at one address. */
	if (state == RT_DELETE || tracee->unloading)
		__sync_fetch_and_add(&tracee->epoch, 1);
	tracee->unloading = state == RT_DELETE;
	if (state != RT_CONSISTENT)
		return 0;
	if (settings.native_stacks)
		send_new_libraries(tracee);
	__sync_fetch_and_add(&tracee->loader_calls, 1);
	if (hold(task, tracee->tracer_pid))
		tracee->held = 1;
	hint(pid);
	return 0;
}

/* The driver keeps its books by host PID, which a tracer in a container cannot otherwise learn. */
SEC("iter/task")
int find_host_pids(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct tracee_state *tracee;

	if (!task)
		return 0;
	tracee = tracee_of(pid_of(task));
	if (tracee)
		tracee->host_pid = BPF_CORE_READ(task, tgid);
	return 0;
}
