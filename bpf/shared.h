/* Maps and helpers that the programs have in common.
 *
 * Everything is written for the verifier of Linux 5.10. Loops call global functions, which it
 * checks once each, but which can take only scalars; hash maps are preallocated, because it warns
 * about any other kind; and there is no atomic operation but an addition without a result.
 */
#pragma once

#include "arch.h"
#include "maps.h"

#define MAX_PID_NAMESPACE_LEVEL 32

/* Maps are weak so that the linker makes one of each object's copy. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_TRACEES);
	__type(key, __u32);
	__type(value, struct tracee_state);
} tracees SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} call_ring SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} stack_ring SEC(".maps") __weak;

extern const volatile struct settings settings;
extern struct control control;

/* The number of a `struct pid` in the tracer's namespace; 0 if it has none there. */
int namespace_id(__u64 pid_address);
/* The id of the tracee that the process @pid is running in, or 0. */
__u32 running_tracee(__u32 pid);
/* Both count a trap against the current process's budget. */
int count_stray_trap(void);
int count_interpreter_trap(void);
/* Returns the id of the current thread's native stack, or 0. For take_stack(). */
__u64 take_native_stack(__u64 tracee_and_tid, __u64 pc, __u64 return_address, __u64 cfa, __u64 fp);

/* With --sample-bytes, for the current thread's call at @index: whether a release that has just
 * begun is to be announced, and whether a call's outcome is to be sent.
 */
int sample_release(__u32 index);
int sample_outcome(__u32 index, int failed);
/* Keeps the totals exact for an allocation whose record was lost. */
int count_unsent(__u32 index);

/* Reports the current thread's call at @index. Returns non-zero if the record was lost. */
int send_with_payload(__u32 index, __u32 kind, __u64 stack);

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static __always_inline __u32 tid_of(struct task_struct *task)
{
	if (!settings.pid_namespace)
		return BPF_CORE_READ(task, pid);
	return namespace_id((__u64)BPF_CORE_READ(task, thread_pid));
}

static __always_inline __u32 pid_of(struct task_struct *task)
{
	if (!settings.pid_namespace)
		return BPF_CORE_READ(task, tgid);
	return namespace_id((__u64)BPF_CORE_READ(task, group_leader, thread_pid));
}

static __always_inline struct tracee_state *find_tracee(__u32 id)
{
	__u32 slot = id % MAX_TRACEES;
	struct tracee_state *tracee = bpf_map_lookup_elem(&tracees, &slot);

	return tracee && id && tracee->id == id ? tracee : NULL;
}

static __always_inline void count_loss(struct tracee_state *tracee, enum loss_cause cause)
{
	__sync_fetch_and_add(&tracee->lost[cause], 1);
	if (cause < LOSS_STACK_OVERFLOW)
		__sync_fetch_and_add(&tracee->losses, 1);
}

/* The address that another tool's pending uretprobe puts in place of a return address. */
static __always_inline __u64 uretprobe_trampoline(void)
{
	struct task_struct *task = current_task();

	return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}
