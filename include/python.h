/* What BPF and the tracer share about CPython.
 *
 * A code object's address is reused as soon as it dies, often together with the addresses of its
 * name, file and line table, so nothing short of their text tells it from its predecessor. Hashing
 * that text would cost four reads a frame. Instead a probe on the type's destructor counts deaths
 * by address, and a code object is known by its address and that count. The walk then reads no
 * code object but a new one, whose bytes go out while it is still on the stack.
 */
#pragma once

#include "unwind.h"

#define MAX_PYTHON_FRAMES 256
#define CODE_GENERATIONS 65536
#define PYTHON_PIECE_SIZE 4096
#define MAX_PYTHON_PIECES 64 /* of one string or line table */
#define MAX_PYTHON_STRUCT 512

/* Offsets that every supported version has in common. */
#define PY_THREAD_PREVIOUS 0
#define PY_THREAD_NEXT 8
#define PY_THREAD_INTERPRETER 16
#define PY_OBJECT_LENGTH 16 /* of bytes and of str */
#define PY_BYTES_DATA 32
#define PY_STR_STATE 32
#define PY_TYPE_BASIC_SIZE 32
#define PY_TYPE_DEALLOC 48

#define PY_STR_WIDTH(state) ((state) >> 2 & 7)
#define PY_STR_COMPACT 0x20
#define PY_STR_ASCII 0x40

#define PY_OWNED_BY_THREAD 0
#define PY_OWNED_BY_GENERATOR 1
#define PY_OWNED_BY_C 3 /* and above: marks where C called the interpreter */

/* Offsets in one version's structures. Those marked "or 0" are missing from some. */
struct python_layout {
	__u16 runtime_interpreters;
	__u16 interpreter_next;
	__u16 interpreter_threads;
	__u16 thread_frame;
	__u16 thread_uses;
	__u16 thread_pthread;
	__u16 thread_serial; /* the last field read */
	__u16 has_cframe;    /* thread_frame leads to the frame by way of a _PyCFrame */
	__u16 cframe_frame;
	__u16 frame_back;
	__u16 frame_code;
	__u16 frame_position;
	__u16 frame_is_entry; /* or 0 */
	__u16 frame_owner;    /* or 0 */
	__u16 frame_size;     /* up to the end of the last field read */
	__u16 code_first_line;
	__u16 code_file;
	__u16 code_name;
	__u16 code_lines;
	__u16 code_first_traceable; /* or 0 */
	__u16 code_size;	    /* from 3.11, the instructions follow */
	__u16 ascii_data;
	__u16 compact_data;
	__u16 padding;
};

/* One address space's interpreter. The array is mapped into the tracer, and indexed as `tracees`.
 */
struct python_state {
	__u32 tracee; /* written last; 0 while deaths of code objects could go uncounted */
	__u32 spans_lost;
	__u64 salt;
	__u64 runtime;
	struct python_layout layout;
};
_Static_assert(sizeof(struct python_state) == 72, "python_state has hidden padding");

/* All processes share the counts. A collision only sends a code object again. */
UNWIND_INLINE __u32 code_generation_index(__u64 code)
{
	return (unwind_mix(code) >> 32) % CODE_GENERATIONS;
}

/* Bytes of the code object that the RECORD_PYTHON_CODE with the same id completes. */
struct python_piece_record {
	__u8 kind;
	__u8 padding[3];
	__u32 tracee;
	__u64 id;
	__u64 address;
	__u8 bytes[PYTHON_PIECE_SIZE]; /* cut off after the last */
};
_Static_assert(sizeof(struct python_piece_record) == 4120, "python_piece_record has padding");

/* Sent while the object is on a stack, as every record that names it is. So in the order of the
 * ring, an address always means the latest object that was sent for it.
 */
struct python_code_record {
	__u8 kind;
	__u8 padding[3];
	__u32 tracee;
	__u64 id;
	__u64 address;
	__u64 generation;
};
_Static_assert(sizeof(struct python_code_record) == 32, "python_code_record has hidden padding");

struct python_frame {
	__u64 code;
	__u32 position; /* an index, or the low half of an instruction's address */
	__u8 owner;
	__u8 is_entry;
	__u16 padding;
};

/* Follows its native stack and its code objects, and is cut off after `depth` frames. */
struct python_stack_record {
	__u8 kind;
	__u8 truncated;
	__u16 depth;
	__u32 tracee;
	__u64 id;
	__u64 native; /* 0 for none */
	struct python_frame frames[MAX_PYTHON_FRAMES];
};
_Static_assert(sizeof(struct python_stack_record) == 4120, "python_stack_record has padding");

enum span_kind {
	SPAN_ENTER,
	SPAN_LEAVE,
	SPAN_SAMPLE
};

/* Has a ring of its own, so that a flood of these costs no allocation and no stack. */
struct span_record {
	__u32 kind;
	__u32 tracee;
	__u32 tid;
	__u32 lost; /* the tracee's count just before this record took its place in the ring */
	__u64 time_ns;
	__u64 stack;
};
_Static_assert(sizeof(struct span_record) == 32, "span_record has hidden padding");
