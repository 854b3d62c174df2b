/* What one address space may still hold of the blocks that a pause or a loss has ended. They are
 * followed by address for as long as nothing shows that they have gone, and give each origin an
 * estimate of its live bytes, which goes to the stream as READING_SURVIVORS.
 */
#pragma once

#include "model/operation.h"
#include "trace/stream.h"

struct survivor {
	uint64_t address, size, start_ns;
	struct origin *origin;
	double blocks; /* that it stands for */
	uint64_t key;
	uint64_t age_ns; /* when it was last known to be live */
	uint32_t window;
	uint8_t keyspace;
	bool is_confirmed;
};

/* All zeroes is empty. */
struct survival {
	struct table blocks;
	struct keyed lineages, balances; /* by origin, and by keyspace */
	double least_bytes;		 /* one that stands for fewer is followed only by chance */
	double weight;			 /* of the window that is ending, or 0 */
	uint64_t published_ns;
	uint64_t last_call_ns[KEYSPACE_COUNT]; /* a later free may have gone unseen */
	uint32_t window;
	bool has_changed;
};

void survival__clear(struct survival *survival);

/* What the probes see: the free of an open block, that of any other, and an allocation. */
void survival__note_life(struct survival *survival, const struct block *block,
			 unsigned int keyspace, uint64_t end_ns);
void survival__note_old_free(struct survival *survival, unsigned int keyspace, uint64_t key);
void survival__note_allocation(struct survival *survival, unsigned int keyspace, uint64_t key,
			       uint64_t now_ns);
/* The block that had @key has gone. */
void survival__forget(struct survival *survival, unsigned int keyspace, uint64_t key);

/* For an open block that is about to be in doubt. */
void survival__add(struct survival *survival, const struct block *block, unsigned int keyspace,
		   uint64_t key);
/* The blocks that are added between these two calls stand for @weight like them. @keyspaces has a
 * bit for each whose probes go.
 */
void survival__end_window(struct survival *survival, uint32_t keyspaces, double weight);
void survival__begin_pause(struct survival *survival, struct stream *stream);

enum sighting {
	SIGHTING_NONE, /* the reading does not cover it */
	SIGHTING_FOUND,
	SIGHTING_MISSING, /* though it may be of a kind that the reading never finds */
	SIGHTING_GONE,
};

/* Checks them against a reading of the process. */
void survival__check(struct survival *survival,
		     enum sighting (*look)(void *context, const struct survivor *), void *context);
/* Sends the estimates that have changed. */
void survival__publish(struct survival *survival, struct stream *stream);
/* The same, but at most once a second. */
void survival__keep_current(struct survival *survival, struct stream *stream);
/* Gives @writer the estimates that were last sent, for a trace that begins here. */
void survival__restate(const struct survival *survival, struct stream *stream,
		       struct listener *writer);
/* The sum of the estimates that were last sent. */
uint64_t survival__bytes(const struct survival *survival, const struct holding *holding);
