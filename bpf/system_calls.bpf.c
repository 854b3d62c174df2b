/* Mappings that a program makes by a system call of its own, past the C library's functions.
 *
 * These tracepoints run for every system call on the machine. So the tracer attaches them only
 * while some process's mappings are traced, and they test the call's number before all else. They
 * keep no state: the kernel still has the arguments when the call ends.
 */
#include "report.h"
#include "take_stack.h"

#define ARGUMENTS 4
/* What a call with its stack is charged. No trap is taken. */
#define COST_NS 1500

static __always_inline __u32 call_numbered(long number)
{
	if (number == NR_MMAP)
		return CALL_MMAP;
	if (number == NR_MREMAP)
		return CALL_MREMAP;
	return number == NR_MUNMAP ? CALL_MUNMAP : SYSTEM_CALL_COUNT;
}

static __always_inline struct tracee_state *watched_tracee(const volatile struct row_spec *row)
{
	struct tracee_state *tracee = find_tracee(running_tracee(pid_of(current_task())));
	__u64 provider = row->provider;

	if (!tracee || control.stopping || !tracee->system_calls ||
	    tracee->system_calls > tracee->generation ||
	    tracee->system_calls < tracee->oldest_generation[provider % MAX_PROVIDERS])
		return NULL;
	return tracee;
}

static __always_inline __u64 operand_from(__u8 source, const __u64 *arguments, __u64 result)
{
	__u64 value = source == SOURCE_RETURN ? result : 0;

#pragma unroll
	for (int i = 0; i < ARGUMENTS; i++)
		value |= arguments[i] & -(__u64)(source == SOURCE_ARG0 + i);
	return value;
}

/* Returns non-zero if the ring is full. */
__noinline int send_system_call(__u64 tracee_and_tid, __u64 row_and_kind, __u64 regs, __u64 result,
				__u64 stack)
{
	const volatile struct row_spec *row = row_at(row_and_kind >> 8);
	const struct tracee_state *tracee = find_tracee(tracee_and_tid >> 32);
	__u32 losses = tracee ? *(const volatile __u32 *)&tracee->losses : 0;
	struct call_record *record = bpf_ringbuf_reserve(&call_ring, sizeof(*record), 0);
	__u64 arguments[ARGUMENTS];

	if (!record)
		return 1;
	*record = (struct call_record){
		.kind = (__u8)row_and_kind,
		.chain = NO_CALL,
		.row = row_and_kind >> 8,
		.outer_row = row_and_kind >> 8,
		.tracee = tracee_and_tid >> 32,
		.tid = (__u32)tracee_and_tid,
		.losses = losses,
		.code = (__u8)row_and_kind == RECORD_FAILED ? -1 : 0,
		.time_ns = bpf_ktime_get_ns(),
		.stack = stack,
	};
	read_system_call_arguments((const struct pt_regs *)regs, arguments);
#pragma unroll
	for (int i = 0; i < OPERAND_COUNT; i++)
		record->operands[i] = operand_from(row->operands[i].source, arguments, result);
	record->outer_size = record->operands[OPERAND_SIZE];
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return 0;
}

static __always_inline int report_system_call(const struct pt_regs *regs, __u32 call, __u8 kind,
					      __u64 result)
{
	__u64 index = settings.system_call_rows + call, stack = 0, sp, fp, tracee_and_tid;
	const volatile struct row_spec *row = row_at(index);
	struct tracee_state *tracee = watched_tracee(row);

	if (!tracee)
		return 0;
	sp = read_kernel_word(&regs->sp);
	fp = read_kernel_word(&REG_FP(regs));
	if (is_hidden(index, sp, fp))
		return 0;
	__sync_fetch_and_add(&tracee->cost_ns[row->provider % MAX_PROVIDERS], COST_NS);
	tracee_and_tid = (__u64)tracee->id << 32 | tid_of(current_task());
	if (kind == RECORD_SUCCEEDED && row->flags & ROW_ALLOCATES) {
		__u64 pc = read_kernel_word(&REG_PC(regs)), link = link_if_frameless(regs, pc);

		stack = take_stack(tracee_and_tid, link ? pc : NO_FRAME, link ?: pc, sp, fp);
	}
	if (send_system_call(tracee_and_tid, index << 8 | kind, (__u64)regs, result, stack))
		count_loss(tracee, LOSS_RING_FULL);
	return 0;
}

SEC("raw_tp/sys_enter")
int on_system_call(struct bpf_raw_tracepoint_args *ctx)
{
	__u32 call = call_numbered((long)ctx->args[1]);

	if (call != CALL_MREMAP && call != CALL_MUNMAP)
		return 0;
	return report_system_call((const struct pt_regs *)ctx->args[0], call, RECORD_RELEASING, 0);
}

SEC("raw_tp/sys_exit")
int on_system_call_end(struct bpf_raw_tracepoint_args *ctx)
{
	const struct pt_regs *regs = (const struct pt_regs *)ctx->args[0];
	__u32 call = call_numbered(system_call_number(regs));
	__u64 result = ctx->args[1];

	if (call == SYSTEM_CALL_COUNT)
		return 0;
	return report_system_call(regs, call,
				  call == CALL_MUNMAP && result ? RECORD_FAILED : RECORD_SUCCEEDED,
				  result);
}
