/* One question of `report`: it listens to the trace, and then shows its tables. */
#pragma once

#include "analysis/view.h"
#include "trace/moment.h"

/* The first step sets things up. */
#define FIRST_JUDGED_STEP 2

/* What the user asked for. */
struct question {
	struct moment at;
	const char *mark; /* NULL for no check between marks */
	uint64_t mark_index;
	uint64_t idle_ticks;
	bool shows_all; /* in text too: every table, and the parts of each suspect */

	bool has_watch, has_task, has_stream;
	uint64_t watch, task, stream;
};

/* Embed it as the first member. */
struct analysis {
	struct listener listener;
	/* At any moment, and as often as wanted. */
	void (*show)(struct analysis *self, struct view *view);
	void (*clear)(struct analysis *self); /* all but itself */
	const struct question *question;
	struct stream *stream;
	bool has_found_leak; /* after show() */
};

/* For the functions below: returns @size bytes that begin with @model, listening to @stream. */
struct analysis *analysis__new(struct analysis model, size_t size, struct stream *stream,
			       const struct question *question);
void analysis__free(struct analysis *analysis);

struct analysis *coverage__new(struct stream *stream, const struct question *question);
struct analysis *usage__new(struct stream *stream, const struct question *question);
struct analysis *driver_books__new(struct stream *stream, const struct question *question);

struct analysis *leaks__new(struct stream *stream, const struct question *question);
struct analysis *fluctuation__new(struct stream *stream, const struct question *question);
struct analysis *inefficiency__new(struct stream *stream, const struct question *question);
struct analysis *oom__new(struct stream *stream, const struct question *question);
struct analysis *queues__new(struct stream *stream, const struct question *question);
struct analysis *adump__new(struct stream *stream, const struct question *question);
struct analysis *watch__new(struct stream *stream, const struct question *question);

/* Shows @key of @attrs, or null. */
void show_attr(struct view *view, const char *heading, enum cell_kind kind,
	       const struct attr_list *attrs, const char *key);
void show_pid(struct view *view, const struct process *process);
/* `bytes`, `error_bytes` and `blocks`. */
void show_tally(struct view *view, const struct tally *tally);
/* Blocks of one origin that one rule has picked out. */
struct finding {
	const struct origin *origin;
	uint64_t tag; /* the rule's own, such as a step */
	struct tally tally;
	uint64_t first_id, start_ns, address; /* of the first block */
	uint64_t kernel_index;		      /* launches before that one; 0 if none */
};

void findings__add(struct keyed *findings, const struct block *block, uint64_t tag);
/* Largest first. */
void findings__sort(struct keyed *findings);
/* Ends the row. */
void finding__show(const struct finding *finding, struct view *view);

/* An event that outlives its callback. */
struct kept_event {
	struct event event; /* its `block` is the next member, or NULL */
	struct block block;
	uint64_t tag; /* the keeper's own */
	struct attr attrs[];
};

/* All zeroes is empty. */
struct kept_events {
	struct kept_event **items;
	size_t count;
	struct intern texts;
};

struct kept_event *kept_events__add(struct kept_events *kept, const struct event *event);
void kept_events__clear(struct kept_events *kept);
