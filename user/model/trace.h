/* What a trace is made of, and the sink that takes it. Times are on the clock of now_ns(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define NO_DEVICE (-1)
/* The name of a MALLOC that repeats a block from before the start of this part of a recording. */
#define RESTATED "restated"

struct frame {
	const char *function; /* any of the three may be NULL */
	const char *module;
	const char *file;
	uint64_t offset;
	uint32_t line;
	bool in_allocator;   /* in a probed library: true of every stack, so no help to a reader */
	bool is_entry;	     /* Python: native code called it */
	uint32_t first_line; /* Python: of the function */
};

struct stack {
	uint64_t id;
	const struct frame **native; /* innermost first */
	uint32_t native_count;
	bool truncated;
	const struct frame **python; /* innermost first */
	uint32_t python_count;
	const char *labels; /* owner levels that the Python frames earn, joined by @; or NULL */
};

/* What many blocks have in common. Strings outlive the books; all but `type` and `space` may be
 * NULL. */
struct block_kind {
	const char *type;
	const char *space;
	const char *owner;
	const char *page_type;
	const char *alloc_type;
	int device;
	int host_device;
	uint64_t group;	       /* the allocator's pool that it was taken from, or 0 */
	uint64_t sample_bytes; /* what a smaller block, kept by chance, stands for; or 0 */
};

enum block_state {
	BLOCK_FREED,
	BLOCK_LIVE,
	BLOCK_UNKNOWN
};

/* The names of a thread's open ranges, outermost first and joined by @. Names can be unique to a
 * request, so they last only as long as a block or the thread needs them.
 */
struct label {
	uint32_t references;
	char text[];
};

enum permission {
	PERMISSION_READ = 1,
	PERMISSION_WRITE = 2,
	PERMISSION_SHARED = 4,
	PERMISSIONS_KNOWN = 8,
};

struct block {
	uint64_t address;
	uint64_t id;
	uint64_t size;
	uint64_t requested_size;
	uint64_t start_ns;
	uint64_t parent_id;    /* of the driver block that it lies in, or 0 */
	uint64_t kernel_index; /* of the last launch before it, or 0 */
	const struct block_kind *kind;
	const struct stack *stack;
	struct label *label; /* may be NULL */
	pid_t tid;
	uint32_t step : 28; /* 0 before the first */
	uint32_t permissions : 4;
};

/* The bytes that it stands for: an unbiased estimate, and its size unless it was sampled. */
static inline uint64_t block__weight(const struct block *block)
{
	return block->size > block->kind->sample_bytes ? block->size : block->kind->sample_bytes;
}

#define MAX_OWNER_SIZE 1024

/* Returns the block's owner, built in @buffer if need be; NULL if it has none. */
const char *block__owner(const struct block *block, char buffer[MAX_OWNER_SIZE]);

enum attr_type {
	ATTR_NULL,
	ATTR_UNSIGNED,
	ATTR_SIGNED,
	ATTR_TEXT,
	ATTR_ADDRESS,
	ATTR_TIME,
};

struct attr {
	const char *key;
	enum attr_type type;
	union {
		uint64_t as_unsigned;
		int64_t as_signed;
		const char *as_text;
	};
};

#define MAX_ATTRS 16

struct attrs {
	size_t count;
	struct attr items[MAX_ATTRS];
	char owner[MAX_OWNER_SIZE];
};

extern const struct attrs no_attrs;

void attrs__null(struct attrs *attrs, const char *key);
void attrs__unsigned(struct attrs *attrs, const char *key, uint64_t value);
void attrs__signed(struct attrs *attrs, const char *key, int64_t value);
void attrs__time(struct attrs *attrs, const char *key, uint64_t time_ns);
/* Gives null unless @is_known. */
void attrs__if_known(struct attrs *attrs, const char *key, uint64_t value, bool is_known);
/* 0 gives null. */
void attrs__address(struct attrs *attrs, const char *key, uint64_t address);
/* Adds nothing if @text is NULL. */
void attrs__text(struct attrs *attrs, const char *key, const char *text);
/* What a block and the event that opened it both say about it. */
void attrs__describe_block(struct attrs *attrs, const struct block *block);

struct event {
	const char *event;
	const char *type;
	const char *name;
	uint64_t time_ns;
	pid_t pid, tid;
	int device;
	uint64_t address; /* 0 for none */
	const struct attrs *attrs;
	const struct stack *stack;
};

struct block_end {
	const struct block *block;
	pid_t pid;
	enum block_state state;
	uint64_t end_ns; /* 0 if its end was not seen */
};

struct usage_point {
	const struct block_kind *kind;
	pid_t pid;
	uint64_t time_ns;
	uint64_t bytes;
	const struct block *block; /* that opened or ended; NULL if all were put in doubt */
};

struct loss {
	const char *cause;
	uint64_t count;
	uint64_t time_ns;
	pid_t pid;	  /* 0 if no single process */
	bool casts_doubt; /* on every block that the process holds */
	const char *type; /* if not NULL, only on those of this type */
};

struct process_note {
	pid_t pid, ns_pid;
	bool exited;
	uint64_t time_ns;
	const char *comm, *cgroup, *container_id; /* empty if unknown */
	const char *const *routes;		  /* NULL-terminated */
	const char *const *probes;		  /* NULL-terminated */
};

/* One call of a Python function. */
struct span {
	const struct frame *frame;
	uint64_t start_ns, end_ns; /* 0 if not seen */
	pid_t pid, tid;
	bool sampled;
};

struct sink {
	void (*event)(struct sink *sink, const struct event *event);
	void (*block)(struct sink *sink, const struct block_end *end);
	void (*usage)(struct sink *sink, const struct usage_point *point);
	void (*loss)(struct sink *sink, const struct loss *loss);
	void (*process)(struct sink *sink, const struct process_note *note);
	void (*span)(struct sink *sink, const struct span *span);
};
