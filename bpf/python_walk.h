/* The state of one walk of a Python stack, and the steps that work on it. */
#pragma once

#include "scratch.h"
#include "shared.h"

#include "python.h"

#define PYTHON_STACK_LOST (~0ULL)
/* `bytes` holds a run of frames, and after it one structure that was read alone. */
#define PYTHON_WINDOW_SIZE 4096
#define PYTHON_BYTES_SIZE 8192

struct thread_search {
	__u64 pthread; /* the thread pointer */
	__u64 interpreter;
	__u64 previous, next;
	__u64 idle;	 /* this thread's state, if it runs no Python code */
	__u32 may_miss;	 /* the list changed under the search */
	__u32 may_alter; /* the answer can change while the list's head stays */
};

struct python_walk {
	__u32 users;
	__u32 max_depth;
	struct python_state python;
	struct thread_search search;
	__u64 frame; /* the next to visit */
	__u64 last_stacked_frame;
	__u64 window_start, window_end;
	struct python_stack_record stack;
	struct python_piece_record piece;
	__u8 bytes[PYTHON_BYTES_SIZE + 8];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCH_SLOTS);
	__type(key, __u32);
	__type(value, struct python_walk);
} python_walks SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_TRACEES);
	__type(key, __u32);
	__type(value, struct python_state);
} pythons SEC(".maps") __weak;

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, CODE_GENERATIONS);
	__type(key, __u32);
	__type(value, __u64);
} code_generations SEC(".maps") __weak;

/* Sets walk->frame to the current thread's innermost frame, or 0. Returns -1 if it cannot tell. */
int find_python_frame(__u32 slot);
/* Sends walk->stack and its new code objects, unless that has been done. Returns -1 on failure. */
int publish_python_stack(__u32 slot);
/* Returns the id of @native joined with the current thread's Python frames; @native itself if there
 * are none; or PYTHON_STACK_LOST. Stacks of different @salt share no code object.
 */
__u64 walk_python(__u32 tracee, __u64 native, __u32 max_depth, __u64 salt);

static __always_inline struct python_walk *python_walk_at(__u32 slot)
{
	return bpf_map_lookup_elem(&python_walks, &slot);
}

static __always_inline struct python_state *find_python(__u32 tracee)
{
	__u32 slot = tracee % MAX_TRACEES;
	struct python_state *python = bpf_map_lookup_elem(&pythons, &slot);

	return python && tracee && python->tracee == tracee ? python : NULL;
}

static __always_inline __u64 *generation_of(__u64 code)
{
	__u32 index = code_generation_index(code);

	return bpf_map_lookup_elem(&code_generations, &index);
}

static __always_inline __u8 *python_bytes(struct python_walk *walk, __u64 offset)
{
	barrier_var(offset);
	return &walk->bytes[offset % PYTHON_BYTES_SIZE];
}

static __always_inline __u64 python_word(struct python_walk *walk, __u64 offset)
{
	return *(__u64 *)python_bytes(walk, offset);
}

static __always_inline long read_struct(struct python_walk *walk, __u64 address, __u64 size)
{
	barrier_var(size);
	return bpf_probe_read_user(walk->bytes + PYTHON_WINDOW_SIZE, size % MAX_PYTHON_STRUCT,
				   (const void *)address);
}

/* A field of what read_struct() last read. */
static __always_inline __u64 struct_word(struct python_walk *walk, __u64 offset)
{
	return python_word(walk, PYTHON_WINDOW_SIZE + offset);
}
