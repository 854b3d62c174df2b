/* What is kept for each thread that makes probed calls.
 *
 * Every probe starts by finding its thread, and an array is far quicker than a hash map. So a
 * thread lives in the array slot that its id names, and in the hash map only if that is taken.
 */
#pragma once

#include "scratch.h"
#include "shared.h"

#define MAX_OPEN_CALLS 8
#define HOME_SLOTS 1024
#define OTHER_THREADS 8192
#define RECENT_SITE_BITS 4

struct outcome {
	__u64 operands[OPERAND_COUNT];
	__u64 row;
};

struct call {
	__u64 cfa;
	__u64 return_address;
	__u64 pc;
	__u64 fp;	  /* the caller's */
	__u64 serial;	  /* counts the thread's calls, from 1 */
	__u64 code_start; /* of the file that it is in */
	struct outcome own;
	/* In a chain's first call: the innermost one that failed, which alone knows the device. */
	struct outcome attempt;
	__s32 attempt_code;
	__u32 code_size;
	__u32 generation; /* of its site */
	__u8 outer;	  /* the slot of the call around it, of any family; or NO_CALL */
	__u8 outer_calls; /* the slots further out in its chain, as a mask */
	__u8 members;	  /* in a chain's first call: all of the chain's slots */
	__u8 is_set_aside;
	__u8 has_attempt;
	__u8 site_flags;
	__u8 family;
	__u8 chain;	  /* the slot of the chain's first call */
	__u8 reported;	  /* the chain's outcome has been given, or is not wanted */
	__u8 unannounced; /* its RECORD_RELEASING was lost */
	__u8 is_sampled;  /* the block that it releases */
	__u8 unsampled;	  /* the block that it allocates */
};

struct recent_site {
	__u64 tag;
	struct site site;
};

/* Only its own thread touches it, so preemption does no harm. */
/* The way out that a probe is handling. */
struct leaving {
	__u64 cfa, result;
	__u64 store_address, store_value; /* the word that the function is yet to store */
	__u16 has_store, unstored;
	__u32 is_at_entry;
};

struct thread {
	union {
		struct {
			__u32 users;	/* of a home slot */
			__u32 host_tid; /* its id in the initial namespace; 0 in a free home slot */
		};
		__u64 tenancy;
	};
	__u32 pid;
	__u32 tid;
	__u32 tracee;
	__u32 open;   /* the slots of `calls` that are in use, as a mask */
	__u32 seeing; /* those of them that have SITE_SEES_RETURN */
	__u32 has_forgotten;
	__u64 serial;		     /* of its latest call */
	__u64 unchecked_bytes;	     /* sent since it last looked at the ring's level */
	__u64 sources[SOURCE_COUNT]; /* by enum operand_source; 5.10 cannot index the BPF stack */
	struct leaving leaving;
	struct call calls[MAX_OPEN_CALLS];
	struct recent_site recent_sites[1 << RECENT_SITE_BITS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, HOME_SLOTS);
	__type(key, __u32);
	__type(value, struct thread);
} home_threads SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, OTHER_THREADS);
	__type(key, __u32);
	__type(value, struct thread);
} other_threads SEC(".maps") __weak;

/* Adds the current thread. Returns non-zero if there is no room. */
int add_thread(__u32 pid);
int drop_thread(__u32 host_tid);

static __always_inline struct thread *home_of(__u32 host_tid)
{
	__u32 slot = host_tid % HOME_SLOTS;

	return bpf_map_lookup_elem(&home_threads, &slot);
}

static __always_inline struct thread *find_thread(void)
{
	__u32 host_tid = (__u32)bpf_get_current_pid_tgid();
	struct thread *thread = home_of(host_tid);

	if (thread && thread->host_tid == host_tid)
		return thread;
	return bpf_map_lookup_elem(&other_threads, &host_tid);
}
