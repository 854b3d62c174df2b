/* The probed calls that a thread has begun and not yet ended. */
#pragma once

#include "threads.h"

#define NO_CALL MAX_OPEN_CALLS

static __always_inline struct call *call_at(struct thread *thread, __u64 index)
{
	/* Keeps the compiler from dropping a mask that only the verifier needs. */
	barrier_var(index);
	return &thread->calls[index % MAX_OPEN_CALLS];
}

static __always_inline const volatile struct row_spec *row_at(__u64 index)
{
	barrier_var(index);
	return &settings.rows[index % MAX_ROWS];
}

static __always_inline int is_void(const struct tracee_state *tracee, const struct call *call)
{
	__u64 provider = row_at(call->own.row)->provider;

	return call->generation < tracee->oldest_generation[provider % MAX_PROVIDERS];
}

/* Another tool's uretprobe may have replaced either of them. */
static __always_inline int is_same_return(__u64 one, __u64 other)
{
	__u64 trampoline;

	if (one == other)
		return 1;
	trampoline = uretprobe_trampoline();
	return trampoline && (one == trampoline || other == trampoline);
}

/* These work on the current thread. */

/* Closes what a call that begins on the frame @cfa shows to be over, and returns a free slot. */
int make_room(__u64 cfa, __u64 return_address, __u64 row, __u64 pc);
/* Finds the call around the one that has been filled in at @index, and joins its chain if they are
 * one request. Returns 0 if that call hides it.
 */
int join_outer(__u32 index);
/* Whether an open call around the stack pointer @sp hides a call of @row. */
int is_hidden(__u64 row, __u64 sp, __u64 fp);
/* The innermost call on the frame @cfa, which is about to return; or NO_CALL. */
int find_returning(__u64 cfa, __u64 link);
int close_call(__u32 index);
