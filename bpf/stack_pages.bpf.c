/* Sends the raw bytes of a stack that has met an address without a rule. From them the tracer both
 * finishes this stack and learns the rules for the next.
 */
#include "native_walk.h"

/* How far up from the stack pointer pages are looked for, and how many of them are sent. */
#define PAGE_BATCH 64
#define MAX_PAGES_SCANNED 2048
#define MAX_PAGES_SENT 256
#define PAGES_ON_UNKNOWN_STACK 32
#define MAX_STACK_SIZE (1ULL << 30)

enum page_status {
	PAGES_GO_ON,
	PAGES_DONE,
	PAGES_OVERFLOW
};

/* Sends what lies in @page between the stack pointer and @top. */
__noinline int send_page(__u32 slot, __u64 page, __u64 top)
{
	struct walk *walk = walk_at(slot);
	struct stack_page_record *record;
	__u64 size;

	if (!walk || page >= top || walk->pages_sent >= MAX_PAGES_SENT)
		return PAGES_DONE;
	record = &walk->page;
	record->address = page < walk->stack.cursor.sp ? walk->stack.cursor.sp : page;
	size = (top - page < STACK_PAGE_SIZE ? top : page + STACK_PAGE_SIZE) - record->address;
	barrier_var(size);
	if (size > STACK_PAGE_SIZE ||
	    bpf_probe_read_user(record->words, size, (const void *)record->address))
		return PAGES_GO_ON;
	record->kind = RECORD_STACK_PAGE;
	record->tracee = walk->stack.tracee;
	record->tid = walk->stack.tid;
	record->id = walk->stack.id;
	walk->pages_sent++;
	/* The rest of the ring is kept for the records that say what the pages belong to. */
	if (bpf_ringbuf_query(&stack_ring, BPF_RB_AVAIL_DATA) > settings.stack_page_limit ||
	    bpf_ringbuf_output(&stack_ring, record, sizeof(*record) - STACK_PAGE_SIZE + size,
			       BPF_RB_NO_WAKEUP))
		return PAGES_OVERFLOW;
	return PAGES_GO_ON;
}

__noinline int send_page_batch(__u32 slot, __u64 page, __u64 top)
{
	for (int i = 0; i < PAGE_BATCH; i++, page += STACK_PAGE_SIZE) {
		int status = send_page(slot, page, top);

		if (status != PAGES_GO_ON)
			return status;
	}
	return PAGES_GO_ON;
}

/* The kernel records the top of the main stack only. On the others, the C library puts the
 * thread's control block there.
 */
static __always_inline __u64 stack_top(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 to_main = BPF_CORE_READ(task, mm, start_stack) - sp;
	__u64 to_thread = THREAD_POINTER(task) - sp;
	__u64 size = to_main < to_thread ? to_main : to_thread;

	return sp + (size < MAX_STACK_SIZE ? size : PAGES_ON_UNKNOWN_STACK * STACK_PAGE_SIZE);
}

__noinline int send_pages(__u32 slot, __u64 sp)
{
	__u64 page = PAGE_OF(sp), top = stack_top(sp);

	for (int i = 0; i < MAX_PAGES_SCANNED / PAGE_BATCH; i++) {
		int status = send_page_batch(slot, page, top);

		if (status != PAGES_GO_ON)
			return status == PAGES_OVERFLOW;
		page += PAGE_BATCH * STACK_PAGE_SIZE;
	}
	return 0;
}
