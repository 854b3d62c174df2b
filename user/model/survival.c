/* Most blocks that are open when a window ends are merely in use, and their addresses soon belong
 * to others. So a block is followed only if it is older than its origin's blocks usually get, and
 * it is dropped as soon as its address is seen to be freed, handed out again, or empty.
 *
 * Most ends fall in pauses. Two signs stand for those: ends that are seen late, which must have
 * many unseen fellows; and more frees of old blocks than the blocks in use explain.
 */
#include "model/survival.h"

#include <math.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/mem.h"

#define MAX_SURVIVORS 8192
#define KEYSPACE_SHIFT 58 /* above any address */
/* Lives are counted by powers of two, from a microsecond. */
#define SHORTEST_LIFE_BITS 10
#define LIFE_CLASSES 32
/* The longest lives are left out, since a thread that is preempted prolongs any. */
#define ODD_LIVES 0.005
/* An origin whose blocks are within this share of the unexplained frees is taken to explain them.
 */
#define AS_MANY 0.25

struct estimate {
	uint64_t bytes, blocks, seen_bytes, seen_blocks, confirmed_bytes, confirmed_blocks;
};

/* One origin's blocks. Counts that are doubles are of the blocks that they stand for. */
struct lineage {
	struct origin *origin;
	uint64_t frees;
	float lives[LIFE_CLASSES];
	unsigned int keyspace;
	bool is_readable;    /* a reading has found one of them */
	bool has_ended_late; /* one has gone after it had outlived a later window */
	double late_ends;    /* seen in this window */
	double unseen_ends;  /* that those of earlier windows stand for */
	struct estimate sent;

	/* Of those that are followed, as last counted. */
	struct estimate now;
	double blocks, bytes, confirmed, live;
	bool is_taking;
	uint64_t oldest_ns, newest_ns, windows; /* a bit for each, modulo 64 */
};

/* One keyspace's frees of blocks from before their window, against the ends that are known. */
struct balance {
	double old_frees; /* in this window */
	double surplus, variance;
	double unexplained; /* as last counted */
};

static uint64_t key_of(unsigned int keyspace, uint64_t key)
{
	return key ^ (uint64_t)keyspace << KEYSPACE_SHIFT;
}

static struct lineage *lineage_of(struct survival *survival, struct origin *origin)
{
	struct lineage *lineage =
		keyed__at(&survival->lineages, origin->id, 0, 0, sizeof(*lineage));

	lineage->origin = origin;
	return lineage;
}

static struct balance *balance_of(struct survival *survival, unsigned int keyspace)
{
	return keyed__at(&survival->balances, keyspace, 0, 0, sizeof(struct balance));
}

static size_t class_of(uint64_t life_ns)
{
	size_t bits = 63 - (size_t)__builtin_clzll(life_ns >> SHORTEST_LIFE_BITS | 1);

	return bits < LIFE_CLASSES ? bits : LIFE_CLASSES - 1;
}

static bool is_usual_age(const struct lineage *lineage, uint64_t age_ns)
{
	double as_old = 0;

	for (size_t i = class_of(age_ns / 2); i < LIFE_CLASSES; i++)
		as_old += lineage->lives[i];
	return as_old > ODD_LIVES * (double)lineage->frees;
}

static void note_end(struct survival *survival, const struct survivor *survivor)
{
	struct balance *balance = balance_of(survival, survivor->keyspace);

	balance->surplus -= survivor->blocks;
	balance->variance += survivor->blocks * survivor->blocks;
}

static void drop(struct survival *survival, struct survivor *survivor)
{
	note_end(survival, survivor);
	free(table__take(&survival->blocks, survivor->key));
	survival->has_changed = true;
}

void survival__note_life(struct survival *survival, const struct block *block,
			 unsigned int keyspace, uint64_t end_ns)
{
	struct lineage *lineage = lineage_of(survival, block->origin);

	survival->last_call_ns[keyspace] = end_ns;
	lineage->frees++;
	lineage->lives[class_of(end_ns - block->start_ns)]++;
}

void survival__forget(struct survival *survival, unsigned int keyspace, uint64_t key)
{
	struct survivor *survivor = table__get(&survival->blocks, key_of(keyspace, key));

	if (!survivor)
		return;
	if (survivor->window < survival->window)
		lineage_of(survival, survivor->origin)->late_ends += survivor->blocks;
	drop(survival, survivor);
}

void survival__note_allocation(struct survival *survival, unsigned int keyspace, uint64_t key,
			       uint64_t now_ns)
{
	survival->last_call_ns[keyspace] = now_ns;
	survival__forget(survival, keyspace, key);
}

void survival__note_old_free(struct survival *survival, unsigned int keyspace, uint64_t key)
{
	balance_of(survival, keyspace)->old_frees++;
	survival__forget(survival, keyspace, key);
}

/* One that is kept by chance stands for the others too, so the sums stay unbiased. */
static bool is_kept(const struct survival *survival, struct survivor *survivor)
{
	double chance = survivor->blocks * fmax((double)survivor->size, 1) / survival->least_bytes;

	if (!(chance < 1))
		return true;
	survivor->blocks /= chance;
	return drand48() < chance;
}

static void thin(struct survival *survival)
{
	void **all = table__values(&survival->blocks);
	size_t count = survival->blocks.count;

	survival->least_bytes = fmax(2 * survival->least_bytes, 1);
	for_each_in(struct survivor, survivor, all, count)
		if (!is_kept(survival, survivor))
			free(table__take(&survival->blocks, survivor->key));
	free(all);
}

void survival__add(struct survival *survival, const struct block *block, unsigned int keyspace,
		   uint64_t key)
{
	struct lineage *lineage = lineage_of(survival, block->origin);
	struct survivor survivor = { .address = block->address,
				     .size = block->size,
				     .start_ns = block->start_ns,
				     .origin = block->origin,
				     .blocks = fmax(survival->weight, 1) * block__count(block),
				     .key = key_of(keyspace, key),
				     .age_ns = survival->last_call_ns[keyspace] > block->start_ns ?
						       survival->last_call_ns[keyspace] -
							       block->start_ns :
						       0,
				     .window = survival->window,
				     .keyspace = (uint8_t)keyspace };

	lineage->keyspace = keyspace;
	if (is_usual_age(lineage, survivor.age_ns)) {
		note_end(survival, &survivor);
		return;
	}
	if (is_kept(survival, &survivor))
		*(struct survivor *)table__make(&survival->blocks, survivor.key, sizeof(survivor)) =
			survivor;
	while (survival->blocks.count > MAX_SURVIVORS)
		thin(survival);
	survival->has_changed = true;
}

void survival__end_window(struct survival *survival, uint32_t keyspaces, double weight)
{
	for (uint32_t left = keyspaces; left; left &= left - 1) {
		struct balance *balance = balance_of(survival, (unsigned int)__builtin_ctz(left));

		/* With no pause before them, they are frees of blocks from before the attach. */
		if (weight > 1)
			balance->surplus += weight * balance->old_frees;
		balance->old_frees = 0;
	}
	for_each_item(struct lineage, lineage, &survival->lineages) {
		if (keyspaces & 1U << lineage->keyspace) {
			lineage->has_ended_late |= lineage->late_ends > 0;
			lineage->unseen_ends += (weight - 1) * lineage->late_ends;
			lineage->late_ends = 0;
		}
	}
	survival->window++;
	survival->weight = weight;
	survival->has_changed = true;
}

void survival__begin_pause(struct survival *survival, struct stream *stream)
{
	survival->weight = 0;
	survival__publish(survival, stream);
}

void survival__check(struct survival *survival,
		     enum sighting (*look)(void *context, const struct survivor *), void *context)
{
	void **all = table__values(&survival->blocks);
	size_t count = survival->blocks.count;
	enum sighting *sightings = xcalloc(count, sizeof(*sightings));

	for (size_t i = 0; i < count; i++) {
		struct survivor *survivor = all[i];

		sightings[i] = look(context, survivor);
		if (sightings[i] == SIGHTING_FOUND)
			lineage_of(survival, survivor->origin)->is_readable = true;
	}
	for (size_t i = 0; i < count; i++) {
		struct survivor *survivor = all[i];

		survivor->is_confirmed |= sightings[i] == SIGHTING_FOUND;
		if (sightings[i] == SIGHTING_GONE ||
		    (sightings[i] == SIGHTING_MISSING &&
		     lineage_of(survival, survivor->origin)->is_readable))
			drop(survival, survivor);
	}
	survival->has_changed = true;
	free(sightings);
	free(all);
}

static void count_one(struct lineage *lineage, const struct survivor *survivor)
{
	if (!lineage->now.seen_blocks++)
		lineage->oldest_ns = lineage->newest_ns = survivor->start_ns;
	if (survivor->start_ns < lineage->oldest_ns)
		lineage->oldest_ns = survivor->start_ns;
	if (survivor->start_ns > lineage->newest_ns)
		lineage->newest_ns = survivor->start_ns;
	lineage->windows |= 1ULL << survivor->window % 64;
	lineage->now.seen_bytes += survivor->size;
	lineage->blocks += survivor->blocks;
	lineage->bytes += survivor->blocks * (double)survivor->size;
	if (!survivor->is_confirmed)
		return;
	lineage->now.confirmed_bytes += survivor->size;
	lineage->now.confirmed_blocks++;
	lineage->confirmed += survivor->blocks;
}

static void count_all(struct survival *survival)
{
	void **all = table__values(&survival->blocks);
	size_t count = survival->blocks.count;

	for_each_item(struct lineage, lineage, &survival->lineages) {
		lineage->now = (struct estimate){ 0 };
		lineage->blocks = lineage->bytes = lineage->confirmed = 0;
		lineage->windows = 0;
	}
	for_each_in(struct survivor, survivor, all, count) {
		struct lineage *lineage = lineage_of(survival, survivor->origin);

		/* More may be known by now of how long its like live. */
		if (is_usual_age(lineage, survivor->age_ns))
			drop(survival, survivor);
		else
			count_one(lineage, survivor);
	}
	free(all);
	if (survival->blocks.count < MAX_SURVIVORS / 4)
		survival->least_bytes = floor(survival->least_bytes / 2);
}

static double unconfirmed_in(const struct lineage *lineage)
{
	return fmax(lineage->live - lineage->confirmed, 0);
}

static bool is_mortal(const struct lineage *lineage, double unexplained)
{
	(void)unexplained;
	return lineage->has_ended_late;
}

static bool is_as_many(const struct lineage *lineage, double unexplained)
{
	return fabs(unconfirmed_in(lineage) - unexplained) <= AS_MANY * unexplained;
}

/* Shares the frees that nothing explains among the unconfirmed blocks of the origins that @takes
 * picks, or of all if it is NULL.
 */
static void share_out(struct survival *survival, struct balance *balance,
		      bool (*takes)(const struct lineage *, double unexplained))
{
	const double unexplained = balance->unexplained;
	double room = 0;

	/* Each block in use at the end of a window is matched by a free at the start of another,
	 * but only on average.
	 */
	if (unexplained <= 2 * sqrt(2 * balance->variance))
		return;
	for_each_item(struct lineage, lineage, &survival->lineages) {
		lineage->is_taking = balance_of(survival, lineage->keyspace) == balance &&
				     (!takes || takes(lineage, unexplained));
		room += lineage->is_taking ? unconfirmed_in(lineage) : 0;
	}
	for_each_item(struct lineage, lineage, &survival->lineages)
		if (lineage->is_taking && room > 0)
			lineage->live -= unconfirmed_in(lineage) * fmin(unexplained / room, 1);
	balance->unexplained -= fmin(unexplained, room);
}

static void estimate_live(struct survival *survival)
{
	for_each_item(struct balance, balance, &survival->balances)
		balance->unexplained = balance->surplus;
	for_each_item(struct lineage, lineage, &survival->lineages) {
		lineage->unseen_ends = fmin(lineage->unseen_ends, 2 * lineage->blocks);
		lineage->live = fmax(lineage->blocks - lineage->unseen_ends, 0);
		balance_of(survival, lineage->keyspace)->unexplained -=
			lineage->blocks - lineage->live;
	}
	for_each_item(struct balance, balance, &survival->balances) {
		share_out(survival, balance, is_mortal);
		share_out(survival, balance, is_as_many);
		share_out(survival, balance, NULL);
	}
}

/* To @writer alone, unless that is NULL. */
static void send(struct stream *stream, const struct lineage *lineage, struct listener *writer)
{
	const struct origin *origin = lineage->origin;
	const struct estimate *now = &lineage->now;
	struct reading reading = {
		READING_SURVIVORS,    origin->process, origin->pool->type,
		origin->pool->device, origin->stack,   .time_ns = stream->now_ns
	};
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "bytes", now->bytes);
	attrs__unsigned(&attrs, "blocks", now->blocks);
	attrs__unsigned(&attrs, "seen_bytes", now->seen_bytes);
	attrs__unsigned(&attrs, "seen_blocks", now->seen_blocks);
	attrs__unsigned(&attrs, "confirmed_bytes", now->confirmed_bytes);
	attrs__unsigned(&attrs, "confirmed_blocks", now->confirmed_blocks);
	attrs__unsigned(&attrs, "windows", (uint64_t)__builtin_popcountll(lineage->windows));
	if (now->seen_blocks) {
		attrs__time(&attrs, "oldest_ns", lineage->oldest_ns);
		attrs__time(&attrs, "newest_ns", lineage->newest_ns);
	}
	reading.attrs = attrs__list(&attrs);
	if (writer)
		writer->reading(writer, &reading);
	else
		stream__reading(stream, reading);
}

void survival__publish(struct survival *survival, struct stream *stream)
{
	if (!survival->has_changed)
		return;
	count_all(survival);
	estimate_live(survival);
	for_each_item(struct lineage, lineage, &survival->lineages) {
		double blocks = lineage->live;

		lineage->now.blocks = to_whole(blocks);
		if (blocks > 0)
			lineage->now.bytes = to_whole(lineage->bytes * blocks / lineage->blocks);
		if (lineage->now.bytes != lineage->sent.bytes ||
		    lineage->now.confirmed_blocks != lineage->sent.confirmed_blocks)
			send(stream, lineage, NULL);
		lineage->sent = lineage->now;
	}
	survival->has_changed = false;
	survival->published_ns = stream->now_ns;
}

void survival__keep_current(struct survival *survival, struct stream *stream)
{
	if (survival->has_changed && stream->now_ns - survival->published_ns >= NS_PER_SECOND)
		survival__publish(survival, stream);
}

void survival__restate(const struct survival *survival, struct stream *stream,
		       struct listener *writer)
{
	for_each_item(const struct lineage, lineage, &survival->lineages)
		if (lineage->sent.bytes)
			send(stream, lineage, writer);
}

uint64_t survival__bytes(const struct survival *survival, const struct holding *holding)
{
	uint64_t bytes = 0;

	for_each_item(const struct lineage, lineage, &survival->lineages)
		if (lineage->origin->holding == holding)
			bytes += lineage->sent.bytes;
	return bytes;
}

void survival__clear(struct survival *survival)
{
	table__clear(&survival->blocks, free);
	keyed__clear(&survival->lineages);
	keyed__clear(&survival->balances);
}
