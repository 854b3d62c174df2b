/* The state of one walk of a native stack, and the steps that work on it. */
#pragma once

#include "scratch.h"
#include "shared.h"
#include "unwind.h"

#define FRAMES_PER_CALL 8
#define PAGE_OF(address) ((address) & ~(__u64)(STACK_PAGE_SIZE - 1))
#define WINDOW_WORDS (2 * STACK_PAGE_SIZE / 8)

/* A frame's rule, and the registers that it led to. */
struct step {
	__u64 rule, pc, sp, fp;
};

/* What remember_stack() has made of the steps so far. */
struct route_draft {
	__u64 proof;
	__u32 leg_count;
	__u32 stop_count, first, end; /* of the last leg */
	__u32 knows_fp;
};

struct walk {
	__u32 users;
	__u32 pages_sent;
	__u64 salt;
	__u64 window_page;
	__u64 start; /* a hash of the salt and the first registers */
	__u64 first_sp, first_fp;
	struct route_draft draft;
	struct stack_record stack;
	struct step steps[MAX_FRAMES]; /* by the index of the frame that each leaves */
	union {
		/* The walk mirrors one page here, as the verifier bounds offset and length apart.
		 */
		__u64 window[WINDOW_WORDS];
		struct stack_page_record page;
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct walk);
} walks SEC(".maps") __weak;

/* Sends the stack from @sp up. Returns non-zero if the ring had no room for some of it. */
int send_pages(__u32 slot, __u64 sp);

static __always_inline struct walk *walk_at(__u32 slot)
{
	return bpf_map_lookup_elem(&walks, &slot);
}

static __always_inline struct step *step_at(struct walk *walk, __u64 frame)
{
	barrier_var(frame);
	return &walk->steps[frame % MAX_FRAMES];
}
