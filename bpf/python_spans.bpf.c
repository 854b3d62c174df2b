/* Reports where Python functions begin and end, or samples of where a thread is. The probes' own
 * arguments go unused: a walk of one frame names the function by an id, in place of two strings.
 */
#include "python_walk.h"

/* A timer can catch a frame whose code object has just died. What it then sends must not pass for
 * the next object at that address in an allocation's stack.
 */
#define SAMPLE_SALT 0x5a3b1e

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
} span_ring SEC(".maps");

static __always_inline int send_span(enum span_kind kind, __u32 max_depth, __u64 salt)
{
	struct span_record record = { .kind = kind, .time_ns = bpf_ktime_get_ns() };
	struct task_struct *task = current_task();
	struct python_state *python;

	record.tracee = running_tracee(pid_of(task));
	python = find_python(record.tracee);
	if (!python)
		return 0;
	count_interpreter_trap();
	record.tid = tid_of(task);
	record.stack = walk_python(record.tracee, 0, max_depth, salt);
	record.lost = *(volatile __u32 *)&python->spans_lost;
	if (record.stack == PYTHON_STACK_LOST ||
	    (record.stack &&
	     bpf_ringbuf_output(&span_ring, &record, sizeof(record), BPF_RB_NO_WAKEUP)))
		__sync_fetch_and_add(&python->spans_lost, 1);
	return 0;
}

SEC("uprobe")
int on_span_enter(struct pt_regs *regs)
{
	return send_span(SPAN_ENTER, 1, 0);
}

SEC("uprobe")
int on_span_leave(struct pt_regs *regs)
{
	return send_span(SPAN_LEAVE, 1, 0);
}

SEC("perf_event")
int on_span_sample(void *context)
{
	return send_span(SPAN_SAMPLE, MAX_PYTHON_FRAMES, SAMPLE_SALT);
}
