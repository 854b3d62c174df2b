/* The records that are made of a thread's open calls. */
#pragma once

#include "open_calls.h"

#define LEVEL_CHECK_BYTES 1024

/* A wake-up costs an interrupt, so the tracer gets one only when the ring has filled to a level,
 * and a thread asks for the level only now and then. The tracer's timer covers the rest.
 */
static __always_inline __u64 wake_flag(struct thread *thread, __u64 record_size)
{
	thread->unchecked_bytes += record_size;
	if (thread->unchecked_bytes < LEVEL_CHECK_BYTES)
		return BPF_RB_NO_WAKEUP;
	thread->unchecked_bytes = 0;
	if (!control.wants_waking ||
	    bpf_ringbuf_query(&call_ring, BPF_RB_AVAIL_DATA) < settings.wake_level)
		return BPF_RB_NO_WAKEUP;
	control.wants_waking = 0;
	return BPF_RB_FORCE_WAKEUP;
}

/* Leaves the kind, code, losses, time and stack to the caller. */
static __always_inline void fill_record(struct call_record *record, struct thread *thread,
					const struct call *call, const struct outcome *outcome)
{
	const struct call *outer = call_at(thread, call->chain);

	record->chain = call->chain;
	record->row = outcome->row;
	record->outer_row = outer->own.row;
	record->unsampled = call->unsampled;
	record->tracee = thread->tracee;
	record->tid = thread->tid;
	record->outer_size = outer->own.operands[OPERAND_SIZE];
	__builtin_memcpy(record->operands, outcome->operands, sizeof(record->operands));
}
