/* What happens in a stream, apart from blocks. Each of these lasts only for its callback. */
#pragma once

#include "trace/attrs.h"
#include "trace/catalog.h"

/* The name of a MALLOC that repeats a block from before the start of this part of a recording. */
#define RESTATED "restated"
/* The name of a Range_end event, before the number of its range. */
#define RANGE_END_PREFIX "Range end from id "
/* The name of the snapshots in an out-of-memory record. */
#define OOM_SNAPSHOT "OOM_Snapshot"
/* The name of the ranges that are steps. */
#define STEP_RANGE "step start"

struct process;

/* In a saved trace, attr.allocation_id and attr.parent_id are those of its own file: use `block`.
 */
struct event {
	enum event_kind kind;
	const char *other_kind; /* the name of an EVENT_OTHER; the catalog's */
	const struct type *type;
	const char *name; /* may be NULL */
	uint64_t time_ns;
	struct process *process;
	pid_t tid;
	int device;
	bool is_on_host;  /* about host memory: msMemScope's device `cpu` */
	uint64_t address; /* 0 for none */
	struct attr_list attrs;
	const struct stack *stack; /* may be NULL */
	const struct block *block; /* the open block that it is about, or NULL */
};

/* Sets `kind`, and `other_kind` if need be. */
void event__set_kind(struct event *event, struct catalog *catalog, const char *name);
/* The device of an event whose line gives a number or null: UNKNOWN_DEVICE if it is about memory
 * that is not the host's.
 */
int event__device(struct catalog *catalog, const struct event *event);

static inline const char *event__kind_name(const struct event *event)
{
	return event->kind == EVENT_OTHER ? event->other_kind : event_kind_names[event->kind];
}

static inline bool opens_or_ends(enum event_kind kind)
{
	return kind == EVENT_MALLOC || kind == EVENT_FREE;
}

struct loss {
	const char *cause; /* static while tracing, and else the catalog's */
	uint64_t count;
	bool casts_doubt;	 /* the blocks that the process holds end as BLOCK_UNKNOWN next */
	const struct type *type; /* if not NULL, only those of this type */
	/* The stream sets these. */
	bool is_of_stacks;	 /* the calls were kept, and only their stacks cut short */
	struct process *process; /* NULL if no single one */
	uint64_t time_ns;
};

/* One call of a Python function. */
struct span {
	const char *function;	   /* "FILE(FIRST LINE): FUNCTION" */
	uint64_t start_ns, end_ns; /* 0 if not seen; a replay gives only spans that have both */
	const struct process *process;
	pid_t tid;
	bool sampled;
};

/* A process has gained probes, had some paused, or exited. */
struct process_note {
	bool exited;
	uint64_t time_ns;
	const char *comm, *cgroup, *container_id; /* NULL or empty if unknown */
	/* Only while tracing. Both lists end in NULL. */
	pid_t ns_pid;
	const char *const *routes, *const *probes;
};
