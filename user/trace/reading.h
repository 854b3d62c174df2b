/* A reading is a figure that was read out of a process or the kernel, where an event is a call that
 * a probe saw. It says how things stand, whatever led there. docs/trace-format.md gives the
 * attributes of each kind.
 */
#pragma once

#include "trace/attrs.h"
#include "trace/stack.h"

enum reading_kind {
	/* The lines of one inspection share a time, and this one comes last. */
	READING_INSPECTION,
	READING_HOLDER,	   /* what one path holds */
	READING_HELD,	   /* the part of that which came from one stack */
	READING_DECLINED,  /* a part of the process that could not be read */
	READING_POOL,	   /* a caching allocator's own figures */
	READING_SEGMENT,   /* one of its segments */
	READING_TOTAL,	   /* all that a process has on the host, or on one device */
	READING_PART,	   /* one share of that total */
	READING_CHUNKS,	   /* the native heap's chunks of one size or type */
	READING_ARENA,	   /* one of glibc's arenas */
	READING_OBJECTS,   /* how many graphs, streams or events one stack has made and kept */
	READING_WARNING,   /* what the tracer told its user */
	READING_SURVIVORS, /* what one stack still holds of the blocks that a pause or a loss ended
			    */
	READING_COVERAGE,  /* what the probes have seen and cost under a budget */
	READING_EXIT,	   /* of a process that has no `process` line */
	READING_OTHER,	   /* in a saved trace, one that this version does not know */
};

extern const char *const reading_kind_names[READING_OTHER];

enum reading_kind reading_kind__parse(const char *name);

/* It lasts only for its callback. */
struct reading {
	enum reading_kind kind;
	struct process *process;
	const struct type *type; /* of memory; may be NULL */
	int device;
	const struct stack *stack; /* may be NULL */
	struct attr_list attrs;
	uint64_t time_ns; /* the stream sets it */
};

/* 0 if it has no such number. */
uint64_t reading__number(const struct reading *reading, const char *key);
