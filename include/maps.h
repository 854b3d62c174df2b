/* The maps and settings through which the tracer steers BPF. Process and thread ids are those of
 * the tracer's PID namespace.
 */
#pragma once

#include "records.h"

#define MAX_ROWS 512
#define MAX_READS 512
#define MAX_ROW_READS 64
#define MAX_TRACEES 4096
#define MAX_SITES 65536
#define MAX_SAMPLED_BLOCKS 262144
#define MAX_KEYSPACES 24
#define MAX_PROVIDERS 32

enum operand_source {
	SOURCE_NONE,
	SOURCE_ARG0,			      /* and the five after it */
	SOURCE_RESULT_SLOT = SOURCE_ARG0 + 6, /* where a structure is returned: rdi or x8 */
	SOURCE_X6, /* aarch64's seventh argument; x86_64 has that at SOURCE_STACK_ARGS */
	SOURCE_RETURN,
	/* The rest are for reads only. */
	SOURCE_STACK_ARGS, /* the address of the arguments that got no register */
	SOURCE_OUTER_ROW,  /* of the open call around this one, of any family; or MAX_ROWS */
	SOURCE_OUTER_SIZE,
	SOURCE_COUNT = 16,
};

enum operand_load {
	LOAD_NEVER,
	LOAD_AT_ENTRY,
	LOAD_AT_RETURN, /* out-pointers, and structures whose page the callee has to touch first */
};

struct operand_spec {
	__u8 source;
	__u8 load; /* whether the source is a pointer to the 64-bit value */
	__u8 offset;
	__u8 padding;
};

enum success_test {
	SUCCESS_IF_ZERO, /* a 32-bit status */
	SUCCESS_IF_NONNULL,
	SUCCESS_AT_RETURN, /* whatever it returns is for the tracer to judge */
	SUCCESS_AT_ENTRY,  /* cannot fail, so it is reported at once if its return goes unseen */
};

enum row_flag {
	ROW_ALLOCATES = 1 << 0,	  /* gets a stack */
	ROW_RELEASES = 1 << 1,	  /* announces itself with RECORD_RELEASING */
	ROW_NEEDS_OUTER = 1 << 2, /* counts only inside another call of its chain */
	ROW_HIDES_INNER =
		1 << 3,		/* the provider's calls that its file makes are its own business */
	ROW_TOP_LAYER = 1 << 4, /* no other row's function jumps to it */
	ROW_SIGNED_SIZE = 1 << 5, /* a negative size is a free, and gets no stack */
	ROW_RAISES = 1 << 6, /* may mean that memory ran out: gets a stack, and wakes the tracer */
	ROW_SPANS = 1 << 7,  /* sends RECORD_ENTERED too, which then has the payload */
};

/* What --sample-bytes does with a row's blocks. A free is sent only if its block was. */
enum sampling {
	SAMPLE_BY_SIZE,
	SAMPLE_BY_PRODUCT, /* of the size and the first auxiliary operand */
	SAMPLE_MOVED,	   /* frees the address, and allocates the first auxiliary operand */
	SAMPLE_ALWAYS,	   /* BPF cannot tell the size, so every block is kept */
	SAMPLE_EXEMPT,	   /* every call is sent */
};

enum read_kind {
	READ_WORD,
	READ_BYTES,
	READ_TEXT,
	READ_ARRAY,
	READ_VECTOR,	    /* a std::vector's elements: `count` is the word with their end */
	READ_WORD_IF_EQUAL, /* these two leave the payload alone unless `count` compares so to
			       `value` */
	READ_WORD_IF_ABOVE,
	READ_MAP_NODE, /* the node below `from` in a std::map whose string key begins with `value`
			*/
};

/* Words that a read can start from: the sources (at entry only), the operands, then the payload. */
#define WORD_OPERANDS (SOURCE_COUNT + sizeof(struct call_record) / 8 - OPERAND_COUNT)
#define WORD_PAYLOAD (WORD_OPERANDS + OPERAND_COUNT)

/* One step of filling a record's payload. Later steps can follow the pointers of earlier ones. */
struct read_spec {
	__u8 kind;
	__u8 stride;  /* READ_ARRAY: bytes in an element */
	__u16 from;   /* the word that is copied, or that holds the address */
	__u16 count;  /* the word with the number of elements, their end, or what is compared */
	__s16 offset; /* added to the word, unless that is 0 */
	__u16 to;     /* in the payload */
	__u16 size;   /* at most */
	__u32 padding;
	__u64 value; /* for a key, its first eight bytes with the first on top */
};

/* All that BPF knows of a probed function. */
struct row_spec {
	__u8 family; /* calls of one family form a chain when they nest */
	__u8 provider;
	__u8 flags;
	__u8 success;
	__u16 first_read;
	__u8 read_count;
	__u8 layer; /* larger is further down */
	__u8 sampling;
	__u8 keyspace;
	__u8 hidden_by; /* the provider whose calls hide it, besides its own */
	__u8 tolerates; /* the most that may be unstored when its return is seen */
	struct operand_spec operands[OPERAND_COUNT];
};
_Static_assert(sizeof(struct row_spec) == 28, "row_spec has hidden padding");

enum site_flag {
	SITE_SEES_RETURN = 1 << 0,   /* every normal way out is probed */
	SITE_TAIL_JUMPS = 1 << 1,    /* the next layer may start on this call's own frame */
	SITE_HAS_RETURNS = 1 << 2,   /* some way out is probed */
	SITE_HAS_OWN_FRAME = 1 << 5, /* the frame pointer already leads to this call's record */
	SITE_ALSO_RETURNS = 1 << 6,  /* the same trap stands for one of its returns */
	SITE_HAS_COPIES = 1 << 7,    /* some argument is no longer in its own register */
	/* The rest are not entries. */
	SITE_MOVED_RETURN = 1 << 3, /* the site is a `struct moved_return` */
	SITE_JUMPS_AWAY = 1 << 4,   /* a tail jump to code whose returns are not probed */
};

struct site_key {
	__u64 address;
	__u32 pid;
	__u32 is_return; /* one address may have an entry and a return */
};

#define NO_REGISTER 0xff

/* How a value that the function is yet to make follows from the registers at a probe. */
struct formula {
	__s32 addend;
	__u8 source; /* a register, by its number in machine code; or NO_REGISTER for a constant */
	__u8 shift;  /* to the left, before the addition */
	__u8 is_narrow; /* the sum is cut to 32 bits */
	__u8 padding;
};

/* What a function is yet to store when a moved probe fires. */
enum unstored {
	UNSTORED_NOTHING,
	UNSTORED_KNOWN, /* its own variables, and at most one word that the site describes */
	UNSTORED_ANYTHING,
};

/* A return probe on a jump or call that leads to the return, where the epilogue is yet to run. */
struct moved_return {
	struct formula result;
	struct formula store_address, store_value;
	__u16 cfa_offset;
	__u8 condition; /* the branch's, by its number in machine code */
	__u8 cfa_from_fp : 1;
	__u8 is_on_branch : 1; /* which leads to the return only if it is not taken */
	__u8 has_store : 1;
	__u8 unstored : 5;
};

#define REGISTER_ARGUMENTS 6

/* What a probe is for, unless it is on a return instruction. Linux 5.10 has no attach cookies, so
 * it is found by process and address.
 */
struct site {
	union {
		struct {
			__u32 tracee;
			__u32 generation;
			__u32 code_before; /* how far into the file's code it lies */
			__u32 code_size;
			__u16 sp_drop; /* how far the stack pointer has moved since the function
					  began */
			__u16 cost_ns; /* of a call to the target, as estimated; 0 if nobody asks */
			__u16 row;
			/* The register that has a copy of each, counted from 1; or 0. */
			__u8 copies[REGISTER_ARGUMENTS];
		};
		struct moved_return moved;
	};
	__u8 flags;
	__u8 provider;
	__u16 padding;
};
_Static_assert(sizeof(struct site) == 32, "site has hidden padding");

enum loss_cause {
	LOSS_RING_FULL,
	LOSS_THREAD_TABLE_FULL,
	LOSS_NESTING_TOO_DEEP,
	LOSS_UNREADABLE_ARGUMENT,
	LOSS_STACK_OVERFLOW, /* from here on they put no block in doubt */
	LOSS_SAMPLE_TABLE_FULL,
	LOSS_CAUSE_COUNT,
};

struct sample_key {
	__u64 address;
	__u32 tracee;
	__u32 keyspace;
};

struct tally_pair {
	__u64 count, bytes;
};

/* An exec and its hold are one value, so that the tracer cannot leave the old tracee between them.
 */
#define EXECED 1
#define EXECED_AND_HELD 2

/* One address space, from attach, fork or exec to exec or exit. The array is mapped into the
 * tracer, and indexed by id modulo MAX_TRACEES.
 */
struct tracee_state {
	/* Written by the tracer. */
	__u32 id;
	__u32 generation; /* sites up to this one are live, so a batch starts all at once */
	__u64 salt;
	__u64 loader_state; /* address of r_debug.r_state, or 0 */
	__u32 anchor;	    /* the thread that the links hang on */
	__u32 tracer_pid;   /* if the tracer may hold this process, its child; else 0 */
	/* A call that began at an older site is void: its provider's probes have been off since,
	 * so the next return on its frame may be another call's.
	 */
	__u32 oldest_generation[MAX_PROVIDERS];

	/* Written by BPF. */
	__u32 exited;
	__u32 execed;	  /* 0, EXECED or EXECED_AND_HELD */
	__u32 links_dead; /* the anchor has gone */
	__u32 gap;	  /* and other threads ran on */
	__u32 held;	  /* stopped until the tracer has looked */
	__u32 unloading;
	__u32 loader_calls;
	__u32 host_pid;

	/* Counted up by both. */
	__u32 epoch;  /* changes when code is unmapped, which voids all rules and stack ids */
	__u32 losses; /* the sum over the causes that put blocks in doubt */
	__u32 lost[LOSS_CAUSE_COUNT];
	/* The generation from which its raw system calls are reported, or 0. The tracer's. */
	__u32 system_calls;
	__u32 padding[6];

	/* Written by BPF. */
	__u32 libraries; /* how many the dynamic loader had at its last call */
	__u64 cost_ns[MAX_PROVIDERS];
	struct tally_pair
		unsent[MAX_KEYSPACES]; /* allocations that sampling or a full ring kept back */
	/* What no site's cost covers. A stray trap is at an entry whose probe is coming or going.
	 */
	__u64 stray_traps, interpreter_traps, loader_traps, libraries_read;
	__u64 end_padding[4];
};
_Static_assert(sizeof(struct tracee_state) == 960, "tracee_state has hidden padding");

/* The system calls that have rows, in the order of those. */
enum system_call {
	CALL_MMAP,
	CALL_MREMAP,
	CALL_MUNMAP,
	SYSTEM_CALL_COUNT
};

/* Fixed between open and load. */
struct settings {
	__u64 code_address_mask; /* strips pointer authentication codes */
	__u64 wake_level;	 /* bytes in the call ring at which the tracer is woken early */
	__u64 stack_page_limit;	 /* bytes in the stack ring beyond which no raw page is sent */
	__u64 sample_bytes;	 /* at most 2^32; 0 to send everything */
	__u32 pid_namespace;	 /* the tracer's, as an inode number; 0 for the initial one */
	__u8 native_stacks;
	__u8 python_stacks;
	__u8 follow_children;
	__u8 padding;
	__u32 system_call_rows; /* the first of them */
	struct row_spec rows[MAX_ROWS];
	struct read_spec reads[MAX_READS];
};

struct control {
	__u32 stopping; /* new calls are ignored; those under way still report */
	__u32 hints_lost;
	__u32 children_lost;
	__u32 sites_version; /* the tracer counts it up after each change to the sites */
	__u32 wants_waking;  /* set by the tracer, and cleared by the wake-up */
	__u32 padding;
};
