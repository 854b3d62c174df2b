/* What BPF sends to the tracer. Three rings keep one kind of flood from costing another kind:
 * calls, stacks, and hints that a process needs a look. Times are CLOCK_MONOTONIC.
 */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

#define MAX_FRAMES 128
#define MAX_HIJACKS 8
#define MAX_PAYLOAD 4096
#define LAST_CODE_BIT 30
#define STACK_PAGE_SIZE 4096
#define NO_FRAME                                                                         \
	0 /* for the probed instruction, where a walk starts in the middle of a function \
	   */

enum record_kind {
	RECORD_RELEASING = 1, /* a releasing call was entered: its address may be reused from now */
	RECORD_SUCCEEDED,
	RECORD_FAILED,
	RECORD_ENTERED, /* a call whose beginning is an event of its own */
	RECORD_STACK,
	RECORD_STACK_PAGE,
	RECORD_LIBRARY,
	RECORD_PYTHON_PIECE, /* these three are in python.h */
	RECORD_PYTHON_CODE,
	RECORD_PYTHON_STACK,
};

enum operand_index {
	OPERAND_ADDRESS,
	OPERAND_SIZE,
	OPERAND_AUX0,
	OPERAND_AUX1,
	OPERAND_COUNT
};

/* A chain is the nested probed calls that carry out one request, such as aclrtMalloc, rtMalloc
 * and halMemAlloc. It yields one outcome, from the innermost call that succeeded or else from the
 * outermost whose result can be seen. A row with reads sends their payload after a success, whose
 * `code` then has a bit set for each read that failed. The last bit stands for all later reads too.
 */
struct call_record {
	__u8 kind;
	__u8 chain;	 /* tells apart the chains that one thread has open at once */
	__u16 row;	 /* the reporting call */
	__u16 outer_row; /* the chain's first call */
	__u16 unsampled; /* SAMPLE_MOVED: only its free is of interest */
	__u32 tracee;
	__u32 tid;
	__u32 losses; /* the tracee's count just before this record took its place in the ring */
	__s32 code;
	__u64 time_ns;
	__u64 stack; /* 0 for none */
	__u64 outer_size;
	__u64 operands[OPERAND_COUNT];
};
_Static_assert(sizeof(struct call_record) == 80, "call_record has hidden padding");

/* Set in the id of a stack that the tracer has to finish. Such an id is used only once. */
#define STACK_ID_ONCE 1ULL

enum walk_status {
	WALK_RUNNING,
	WALK_COMPLETE,
	WALK_TRUNCATED,
	WALK_NEEDS_RULE,
};

struct unwind_cursor {
	__u64 pc, sp, fp;
	__u32 sp_is_bound; /* after a frame record, sp is known only from below */
	__u32 padding;
};

/* A return address that another tool's pending uretprobe has replaced. */
struct hijack {
	__u64 cfa;
	__u64 return_address;
};

/* Sent before the first call record with its id, and cut off after `depth` frames. */
struct stack_record {
	__u8 kind;
	__u8 status;
	__u16 padding;
	__u32 tracee;
	__u32 tid;
	__u32 epoch;
	__u64 id;
	__u64 time_ns;
	__u32 depth;
	__u32 hijack_count;
	struct unwind_cursor cursor; /* WALK_NEEDS_RULE: the frame that is not yet in `frames` */
	__u64 trampoline;
	struct hijack hijacks[MAX_HIJACKS];
	__u64 frames[MAX_FRAMES]; /* the probed instruction, then return addresses */
};
_Static_assert(sizeof(struct stack_record) == 1232, "stack_record has hidden padding");

/* Raw stack bytes for the WALK_NEEDS_RULE record that the same thread sends next. It is cut
 * off after the last word that is of use.
 */
struct stack_page_record {
	__u8 kind;
	__u8 padding[3];
	__u32 tracee;
	__u32 tid;
	__u32 padding2;
	__u64 id;
	__u64 address;
	__u64 words[STACK_PAGE_SIZE / 8];
};
_Static_assert(sizeof(struct stack_page_record) == 4128, "stack_page_record has hidden padding");

/* From the dynamic loader's list, for a library that may be gone before the tracer can look. */
struct library_record {
	__u8 kind;
	__u8 padding[3];
	__u32 tracee;
	__u32 epoch;
	__u32 padding2;
	__u64 time_ns;
	__u64 bias;
	__u64 dynamic; /* the address of its dynamic section */
	char path[256];
};
_Static_assert(sizeof(struct library_record) == 296, "library_record has hidden padding");

/* What happened is in the process's tracee_state, so a lost hint costs only time. */
struct hint_record {
	__u32 pid;
	__u32 padding;
};
_Static_assert(sizeof(struct hint_record) == 8, "hint_record has hidden padding");
