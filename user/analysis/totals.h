/* How much each process's memory has changed, on the host and on each device, and in which parts.
 * This is the figure that the other analyses have to explain. It takes bounded memory for each
 * process, and can be asked at any moment.
 */
#pragma once

#include "analysis/view.h"
#include "trace/parts.h"
#include "util/clock.h"

#define COURSE_POINTS 64
/* How long after its line's time a figure may claim to have been read. */
#define MAX_LATE_NS (3600 * NS_PER_SECOND)

struct course_point {
	uint64_t time_ns, bytes;
};

/* A figure over time, oldest first. The first and the latest reading are always there. Those in
 * between are thinned out evenly as time goes by. The latest may have been read after the stream's
 * end.
 */
struct course {
	struct course_point points[COURSE_POINTS];
	size_t count;
};

/* Each gives 0 for an empty course. */
uint64_t course__first(const struct course *course);
uint64_t course__last(const struct course *course);
int64_t course__change(const struct course *course);
uint64_t course__duration_ns(const struct course *course);

/* One share of a total. A part that a reading leaves out was empty then. */
struct total_part {
	char *name; /* for the host, one of trace/parts.h */
	struct course course;
	uint64_t first_count, count; /* of threads, for their stacks; else 0 */
};

/* The native heap's chunks of one C++ type or, where they have none, of one size. Tensors, arrays
 * and Python's objects are not among them, as far as they could be told.
 */
struct chunk_class {
	char *type; /* demangled; NULL if none */
	/* The calls to malloc() that give such a chunk ask for this much, both ends included. */
	uint64_t min_request, max_request;
	uint64_t bytes, count;		  /* now, resident or not */
	int64_t grown_bytes, grown_count; /* since the heap was first read */
	struct course course;		  /* of `bytes`, since they were first seen to grow */
};

/* One of glibc's arenas, as mallinfo2() would count it. */
struct total_arena {
	uint64_t index, in_use_bytes, free_bytes;
	uint64_t unread_bytes; /* counted as in use */
	uint64_t mapped_bytes; /* in the first: the chunks that have a mapping to themselves */
};

/* One process's memory on the host, if `device` is NO_DEVICE, or on one device. */
struct total {
	const struct process *process;
	int device;
	struct course course; /* its first point is what was there at the attach */
	struct course cpu;    /* on the host: the nanoseconds that it has run, in place of bytes */
	/* The cgroup's limit or the device's capacity, and what all who share it use; or 0. */
	uint64_t limit, used;
	uint64_t pss;	 /* its fair share of the pages that it shares with others; or 0 */
	char *allocator; /* "glibc", "jemalloc", "tcmalloc", "mimalloc" or NULL */
	struct total_part **parts; /* those that grew most first */
	size_t part_count;
	struct chunk_class **chunks; /* those that have grown, by most first */
	size_t chunk_count;
	struct total_arena *arenas;
	size_t arena_count;
};

/* How much of course__change(&total->course) lies in parts other than PART_UNEXPLAINED. It has the
 * sign of that change, and is never larger.
 */
int64_t total__explained(const struct total *total);
/* NULL if it has no such part. */
const struct total_part *total__part(const struct total *total, const char *name);
/* 0 if it has no such part. */
int64_t total__part_change(const struct total *total, const char *name);

struct totals;

/* Listens to @stream. Courses reach back @window_ns or a little more; 0 is for the whole stream.
 * A process that has ended is kept only if the stream keeps its history.
 */
struct totals *totals__new(struct stream *stream, uint64_t window_ns);
void totals__free(struct totals *totals);

/* The answers below last until the stream's next call. */

/* By process, the host before the devices. Each has at least one point. */
const struct total *const *totals__all(const struct totals *totals, size_t *count);
/* NULL if there has been no reading of it. */
const struct total *totals__of(const struct totals *totals, const struct process *process,
			       int device);

/* totals_tables.c. The table `growth`, and those that say what the memory is made of now. A person
 * gets the latter only where they explain growth, or if there is just one reading.
 */
void totals__show(const struct totals *totals, struct view *view);
/* For a person who asks for every table: those that totals__show() has left out. */
void totals__show_rest(const struct totals *totals, struct view *view);
