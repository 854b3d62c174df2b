/* Replays saved traces, ours and msMemScope's, as one stream of callbacks in time order.
 *
 * Times are Unix-epoch nanoseconds. Every `id` counts from 1 without gaps and is unique across the
 * inputs, so it can index an array. Processes, pools, frames, stacks, sites and their strings live
 * until reader__free(), and equal ones share one address. A block lives until block_ended()
 * returns; anything else only during its callback.
 */
#pragma once

#include "model/device.h"

/* The name of a Range_end event, before the number of its range. */
#define RANGE_END_PREFIX "Range end from id "

/* One run of the tracer, in however many parts; or all of msMemScope's files together. */
struct saved_run {
	uint64_t id;
	const char *host; /* may be NULL */
	bool is_msmemscope;
};

struct saved_process {
	uint64_t id;
	const struct saved_run *run;
	pid_t pid;
	const char *comm, *container_id, *pod_uid; /* may be NULL, and may be learnt later */
	uint64_t start_ns;			   /* covered from */
	uint64_t step;				   /* the last one begun; 0 before the first */
	bool has_exited;
};

/* Pools of different types may lie inside one another: never add them up. */
struct saved_pool {
	uint64_t id;
	const char *type;
	int device; /* NO_DEVICE for host memory; may be UNKNOWN_DEVICE */
};

struct saved_frame {
	uint64_t id;
	const char *function, *module, *file; /* each may be NULL */
	uint64_t offset;
	uint64_t line; /* 0 if unknown */
	bool is_entry; /* Python: native code called it */
};

struct saved_stack {
	uint64_t id;
	const struct saved_frame *const *native, *const *python; /* innermost first */
	uint32_t native_count, python_count;
	bool truncated;
};

/* Where blocks come from. */
struct saved_site {
	uint64_t id;
	const struct saved_pool *pool;
	const struct saved_stack *stack; /* may be NULL */
	const char *owner;		 /* levels joined by @; may be NULL */
};

/* Booleans, fractions, arrays and "0x…" addresses come as text. */
struct saved_attrs {
	const struct attr *items;
	size_t count;
};

struct saved_block {
	uint64_t id;
	size_t slot; /* from 0, and reused after its end: indexes state kept per live block */
	const struct saved_process *process;
	const struct saved_site *site;
	uint64_t address, size;
	uint64_t bytes; /* what it stands for: attr.weight, or else its size */
	double weight;	/* 1, or the inverse of its chance of being sampled */
	uint64_t start_ns;
	uint64_t step; /* 0 for none */
	pid_t tid;
};

/* An event's attr.allocation_id and attr.parent_id are those of its own file: use `block`. */
struct saved_event {
	uint64_t id;
	const char *event, *type; /* never NULL; live until reader__free() */
	const char *name;	  /* may be NULL */
	uint64_t time_ns;
	const struct saved_process *process;
	pid_t tid;
	int device;	  /* UNKNOWN_DEVICE if it is about a pool on an unknown device */
	bool is_on_host;  /* about host memory: msMemScope's device `cpu` */
	uint64_t address; /* 0 for none */
	struct saved_attrs attrs;
	const struct saved_stack *stack; /* may be NULL */
	const struct saved_block *block; /* the live block that it is about, or NULL */
};

struct saved_span {
	const char *function;
	uint64_t start_ns, end_ns;
	const struct saved_process *process;
	pid_t tid;
	bool sampled;
};

struct saved_loss {
	const char *cause; /* lives until reader__free() */
	uint64_t count, time_ns;
	const struct saved_process *process; /* NULL if no single one */
	bool casts_doubt;		     /* those in doubt end as BLOCK_UNKNOWN next */
};

/* Embed it as the first member. Any callback may be NULL.
 *
 * Each block gets block_opened(), then its MALLOC event; later its FREE event if it is freed, then
 * block_ended(), once. For a trace that holds only blocks, those two events are made up. A block
 * ends as BLOCK_LIVE when its process exits or the trace ends, and before process_ended().
 */
struct listener {
	/* Each of these three comes once, before the first use. */
	void (*process)(struct listener *self, const struct saved_process *process);
	void (*pool)(struct listener *self, const struct saved_pool *pool);
	void (*stack)(struct listener *self, const struct saved_stack *stack);

	void (*event)(struct listener *self, const struct saved_event *event);
	/* Like event(), without MALLOC and FREE, which are nearly all. */
	void (*rare_event)(struct listener *self, const struct saved_event *event);
	void (*block_opened)(struct listener *self, const struct saved_block *block);
	void (*block_ended)(struct listener *self, const struct saved_block *block,
			    enum block_state state, uint64_t time_ns);
	/* A `step start` range or a STEP event. Steps end before their event, and begin after. */
	void (*step_began)(struct listener *self, const struct saved_process *process,
			   uint64_t time_ns);
	void (*step_ended)(struct listener *self, const struct saved_process *process,
			   uint64_t time_ns);
	/* Spans alone are in no particular order. Each has both its ends. */
	void (*span)(struct listener *self, const struct saved_span *span);
	void (*loss)(struct listener *self, const struct saved_loss *loss);
	/* Comes for every process: at its exit, or at the end of its run. */
	void (*process_ended)(struct listener *self, const struct saved_process *process,
			      uint64_t time_ns);
};

/* A time as a user gives it. */
struct moment {
	bool is_set;
	bool is_relative; /* to the start of the earliest input */
	uint64_t ns;
};

/* All zeroes keeps everything. Device, type and size select blocks and the events about them; marks
 * and other events without a device stay. The result is as if tracing had run from `from` to `to`.
 */
struct filter {
	pid_t *pids;
	int *devices;
	char **types;
	size_t pid_count, device_count, type_count;
	uint64_t min_size, max_size; /* max_size 0 for no limit */
	struct moment from, to;
};

struct inputs {
	char *const *paths; /* "-" is stdin */
	size_t count;
	struct filter filter;
};

struct read_totals {
	uint64_t origin_ns;	   /* what relative moments count from; set before any callback */
	uint64_t start_ns, end_ns; /* of what passed the time filter */
	uint64_t events, lost;
	bool is_cut_short; /* some run lacks its summary, or ends in half a line */
	bool is_sampled;
};

struct reader;

/* @inputs must outlive the reader. */
struct reader *reader__new(const struct inputs *inputs);
void reader__free(struct reader *reader);
/* Listeners are called in the order in which they were added. */
void reader__listen(struct reader *reader, struct listener *listener);
/* Call once. Shows progress on a terminal, and logs warnings and one line on failure. */
int reader__run(struct reader *reader);
const struct read_totals *reader__totals(const struct reader *reader);

uint64_t moment__ns(const struct moment *moment, const struct read_totals *totals);
/* Rounds an estimate, which a damaged trace can put out of range. */
uint64_t to_bytes(double estimate);

/* NULL if @key is absent. */
const struct attr *saved_attrs__find(const struct saved_attrs *attrs, const char *key);
/* False unless it is a number from 0 up, or a "0x…" address. */
bool saved_attrs__number(const struct saved_attrs *attrs, const char *key, uint64_t *value);
/* NULL unless it is text. */
const char *saved_attrs__text(const struct saved_attrs *attrs, const char *key);
