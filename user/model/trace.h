/* What a trace is made of, and the sink that takes it. Times are on the clock of now_ns(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define NO_DEVICE (-1)

struct frame {
	const char *function; /* any of the three may be NULL */
	const char *module;
	const char *file;
	uint64_t offset;
	uint32_t line;
	bool in_allocator; /* in a probed library: true of every stack, so no help to a reader */
};

struct stack {
	uint64_t id;
	const struct frame **native; /* innermost first */
	uint32_t native_count;
	bool truncated;
};

/* What many blocks have in common. Strings are static; all but `type` and `space` may be NULL. */
struct block_kind {
	const char *type;
	const char *space;
	const char *owner;
	const char *page_type;
	const char *alloc_type;
	int device;
	int host_device;
};

enum block_state {
	BLOCK_FREED,
	BLOCK_LIVE,
	BLOCK_UNKNOWN
};

struct block {
	uint64_t id;
	uint64_t address;
	uint64_t size;
	uint64_t requested_size;
	uint64_t start_ns;
	const struct block_kind *kind;
	const struct stack *stack;
	pid_t tid;
};

enum attr_type {
	ATTR_NULL,
	ATTR_UNSIGNED,
	ATTR_SIGNED,
	ATTR_TEXT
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
};

void attrs__null(struct attrs *attrs, const char *key);
void attrs__unsigned(struct attrs *attrs, const char *key, uint64_t value);
void attrs__signed(struct attrs *attrs, const char *key, int64_t value);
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
};

struct loss {
	const char *cause;
	uint64_t count;
	uint64_t time_ns;
	pid_t pid;	  /* 0 if no single process */
	bool casts_doubt; /* on every block that the process holds */
};

struct process_note {
	pid_t pid, ns_pid;
	bool exited;
	uint64_t time_ns;
	const char *comm, *cgroup, *container_id; /* empty if unknown */
	const char *const *probes;		  /* NULL-terminated */
};

struct sink {
	void (*event)(struct sink *sink, const struct event *event);
	void (*block)(struct sink *sink, const struct block_end *end);
	void (*usage)(struct sink *sink, const struct usage_point *point);
	void (*loss)(struct sink *sink, const struct loss *loss);
	void (*process)(struct sink *sink, const struct process_note *note);
};
