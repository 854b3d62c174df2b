#include "threads.h"

/* Too large for the BPF stack. */
static struct thread blank_thread;

__noinline int add_thread(__u32 pid)
{
	__u32 host_tid = (__u32)bpf_get_current_pid_tgid();
	struct thread *thread = home_of(host_tid);

	if (!thread || !claim(&thread->users)) {
		bpf_map_update_elem(&other_threads, &host_tid, &blank_thread, BPF_NOEXIST);
		thread = bpf_map_lookup_elem(&other_threads, &host_tid);
	}
	if (!thread)
		return 1;
	thread->host_tid = host_tid;
	thread->pid = pid;
	thread->tid = tid_of(current_task());
	thread->open = thread->seeing = thread->has_forgotten = 0;
	return 0;
}

__noinline int drop_thread(__u32 host_tid)
{
	struct thread *thread = home_of(host_tid);

	/* Both at once: on arm64 a separate store could land after the next thread's. */
	if (thread && thread->host_tid == host_tid)
		__sync_fetch_and_add(&thread->tenancy, -((__u64)host_tid << 32 | 1));
	else
		bpf_map_delete_elem(&other_threads, &host_tid);
	return 0;
}
