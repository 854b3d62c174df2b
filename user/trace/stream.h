/* The one stream that every answer comes from. A source, either the tracer's ledgers or the replay
 * of a saved trace, tells it what happens. It keeps the sums, and passes everything on to its
 * listeners. They and the sums can be read at any moment between two calls from the source.
 */
#pragma once

#include "trace/catalog.h"
#include "trace/process.h"
#include "trace/reading.h"

/* Embed it as the first member. Any callback may be NULL. The sums are up to date in each.
 *
 * A block gets block_opened(), then its MALLOC event; later its FREE event if it is freed, then
 * block_ended(), once, and before its process ends. It lasts until then.
 */
struct listener {
	void (*process_noted)(struct listener *self, const struct process *process,
			      const struct process_note *note);
	void (*event)(struct listener *self, const struct event *event);
	/* Like event(), without MALLOC and FREE, which are nearly all. */
	void (*rare_event)(struct listener *self, const struct event *event);
	void (*block_opened)(struct listener *self, const struct block *block);
	void (*block_ended)(struct listener *self, const struct block *block,
			    enum block_state state, uint64_t time_ns);
	/* Only while tracing: the ledger lets go of a block that has ended. It keeps one that is in
	 * doubt until its address is freed or reused, which is then @end_ns; else that is 0.
	 */
	void (*block_closed)(struct listener *self, const struct block *block,
			     enum block_state state, uint64_t end_ns);
	/* A step ends before the event that ends it, and begins after. */
	void (*step_began)(struct listener *self, const struct process *process, uint64_t time_ns);
	void (*step_ended)(struct listener *self, const struct process *process, uint64_t time_ns);
	/* Spans alone are in no particular order. */
	void (*span)(struct listener *self, const struct span *span);
	void (*loss)(struct listener *self, const struct loss *loss);
	void (*reading)(struct listener *self, const struct reading *reading);
	/* At its exit, or when it is traced no longer. */
	void (*process_ended)(struct listener *self, const struct process *process);
	struct listener *next;
};

/* Ids count from 1, and each kind has its own. All zeroes is an empty stream. */
struct stream {
	struct catalog catalog;
	/* Whether to tell owners apart, and keep processes that have ended. A tracer that may run
	 * for months does neither, since both can be new for every request.
	 */
	bool keeps_history;
	struct listener *listeners;

	uint64_t epoch_offset; /* makes Unix time of the stream's times */
	uint64_t origin_ns;    /* what a user's times count from */
	uint64_t start_ns, now_ns;
	uint64_t events, readings;
	uint64_t lost;	       /* records, apart from stacks */
	uint64_t lost_by_all;  /* those that may have been about any process's blocks */
	uint64_t short_stacks; /* calls that were kept, with a stack that is cut short or missing */
	bool has_doubts, is_sampled, is_cut_short;

	struct keyed pools;
	struct process **processes; /* in the order of their adding */
	size_t process_count;
	struct keyed departed; /* without `keeps_history`: see origins__add_unfreed() */
	uint64_t last_process_id, last_origin_id, last_block_id;
};

#define for_each_process(name, stream) \
	for_each_in(const struct process, name, (stream)->processes, (stream)->process_count)

void stream__clear(struct stream *stream);
/* Listeners are called in the order in which they were added. */
void stream__listen(struct stream *stream, struct listener *listener);
void stream__unlisten(struct stream *stream, struct listener *listener);

/* What its blocks held when their pool was at its peak. */
struct tally origin__at_peak(const struct origin *origin);
/* By device, those without a number last, and then by type. */
int compare_pools(const struct pool *a, const struct pool *b);
/* The pools that have had blocks, in that order, in an array that the caller frees. */
const struct pool **stream__sorted_pools(const struct stream *stream, size_t *count);
/* How many records were lost that may have been about @pool. */
uint64_t stream__lost_in(const struct stream *stream, const struct pool *pool);

/* The rest is for sources. Time never runs backwards, so a reuse of an address follows its free. */
static inline void stream__advance(struct stream *stream, uint64_t time_ns)
{
	if (time_ns > stream->now_ns)
		stream->now_ns = time_ns;
}

/* The stream takes it over. Until then, listeners hear nothing of it. */
void stream__add_process(struct stream *stream, struct process *process);
void stream__note_process(struct stream *stream, struct process *process,
			  const struct process_note *note);
/* Its blocks must have ended. Without `keeps_history`, this frees it. */
void stream__end_process(struct stream *stream, struct process *process);

struct pool *stream__pool(struct stream *stream, const struct type *type, int device);
struct holding *stream__holding(struct stream *stream, struct process *process,
				const struct type *type, int device);
struct origin *stream__origin(struct stream *stream, struct process *process,
			      struct holding *holding, const struct stack *stack,
			      const char *owner);

/* Gives @block its id and start. */
void stream__open_block(struct stream *stream, struct block *block);
void stream__end_block(struct stream *stream, const struct block *block, enum block_state state);
void stream__close_block(struct stream *stream, const struct block *block, enum block_state state,
			 uint64_t end_ns);
/* Sets its time. An event that is not shown still counts towards its process's steps. */
void stream__event(struct stream *stream, struct event *event, bool is_shown);
void stream__loss(struct stream *stream, struct process *process, struct loss loss);
void stream__span(struct stream *stream, const struct span *span);

/* Sets its time. An inspection also tells who its process is. */
void stream__reading(struct stream *stream, struct reading reading);
