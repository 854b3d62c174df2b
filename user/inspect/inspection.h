/* One look at what holds a process's memory now, read from outside while the process runs.
 *
 * A buffer is the memory behind tensors or arrays: a PyTorch storage, or what a numpy array owns.
 * A holder is the path by which Python code would reach it. The result is plain data. Its strings
 * are names from the target, so they are untrusted, but none is a key, a value or any content.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "inspect/memory.h"
#include "inspect/pool.h"
#include "util/intern.h"

#define MAX_SHAPE_RANK 8

enum held_kind {
	HELD_TENSOR,
	HELD_ARRAY,
	HELD_PYTHON,
};

enum held_device_type {
	HELD_ON_HOST,
	HELD_ON_CUDA,
	HELD_ON_NPU,
	HELD_ON_OTHER,
};

struct held_device {
	enum held_device_type type;
	int index; /* as the process numbers its devices; -1 on the host */
};

struct held_shape {
	const char *dtype; /* "float16"; NULL if neither it nor the shape is known */
	unsigned int rank; /* the true one; only the first MAX_SHAPE_RANK sizes are kept */
	int64_t sizes[MAX_SHAPE_RANK];
};

enum held_reason {
	HELD_BY_PATH,
	HELD_BY_GARBAGE, /* only a cycle holds it, which waits for gc */
	HELD_BY_NATIVE,	 /* no Python path leads to it */
};

struct held_type {
	const char *name;
	uint64_t bytes, blocks;
};

#define MAX_ROW_TYPES 3

/* One for each path, kind and device. */
struct held_row {
	/* Never NULL. Unless the reason is HELD_BY_PATH it starts with "<garbage>" or "<native>".
	 */
	const char *path;
	enum held_reason reason;
	const char *cycle; /* for garbage, the cycle's types: "Request, dict"; else NULL */
	enum held_kind kind;
	struct held_device device;
	uint64_t bytes, blocks;
	/* The members that left its container while it was read. `blocks` may be off by as many. */
	uint64_t left_blocks;
	/* Buffers only. */
	uint64_t used_bytes; /* what their views cover: far below `bytes` if small ones pin them */
	uint64_t shared_bytes;	 /* the part that is in shared memory */
	struct held_shape shape; /* the commonest */
	const char *label;	 /* "weights", "gradients", "optimizer_state", "kv_cache" or NULL */
	bool is_saved_by_autograd;
	/* Python's objects only: the types with the most bytes. Unused ones have no name. */
	struct held_type types[MAX_ROW_TYPES];
	/* The bound of the outermost container on the path, if it has one. */
	const char *bound_name; /* "maxlen", "maxsize" or NULL */
	uint64_t bound;
};

struct held_buffer {
	uint64_t address, bytes; /* of the data, on its row's device */
	size_t row;
};

/* A part that was left out, or cut short. */
struct declined {
	const char *part;   /* "python", "tensors" or "pools" */
	const char *reason; /* a sentence without its full stop */
};

struct inspection {
	pid_t pid;
	struct held_row *rows; /* largest first */
	size_t row_count;
	struct held_buffer *buffers; /* by address */
	size_t buffer_count;
	/* Python's allocations that malloc has served, in no order, and some more than once. */
	struct memory_range *python_blocks;
	size_t python_block_count;
	struct pools pools;
	struct declined *declined;
	size_t declined_count;
	unsigned int python_minor; /* 0 if no Python was read */
	uint64_t objects;	   /* how many of Python's were visited */
	struct memory_counts memory;
	struct intern strings;
};

/* Shares nothing with any other call, so any thread may make it. Returns -ESRCH if the process is
 * gone, -EACCES without the right to read it, or -ECANCELED once *@cancel (which may be NULL) is
 * set. A process with neither Python nor PyTorch gives no rows, and is no error.
 */
int inspection__take(pid_t pid, const atomic_bool *cancel, struct inspection **inspection);
/* The same over any memory. */
int inspection__read(struct memory *memory, struct inspection **inspection);
void inspection__free(struct inspection *inspection);

/* "tensor", "array" or "python". */
const char *held_kind__name(enum held_kind kind);
