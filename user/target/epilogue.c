/* Jumps stand for a return if every way to it passes one of them, and all that lies between is
 * understood: the result and the frame's end can be traced back to registers.
 *
 * A probe on a branch also fires when that goes the other way. One that falls through to the return
 * will do, unless it is in a loop, since compilers make the likely way fall through. Branches that
 * are taken to it will do only if no call can pay more for them than for one single step. A return
 * that only failures take stays where it is, so that a call that succeeds pays nothing for it.
 */
#include "target/epilogue.h"

#include <stdlib.h>

#include "target/origins.h"
#include "target/outcome.h"
#include "target/tail_jump.h"
#include "util/mem.h"
#include "util/table.h"

#define MAX_STEPS 32
/* About so many emulated traps cost as much as one that is single-stepped. */
#define MAX_TRAPS 3
/* The compiler may schedule other work between the comparison and its branch. */
#define MAX_CANARY_DISTANCE 4

static bool is_loop_head(const struct listing *listing, const struct instruction *insn)
{
	for (const struct instruction *at = insn; at < listing->instructions + listing->count; at++)
		if (at->target == insn->address)
			return true;
	return false;
}

/* Padding follows a call that never returns, such as a failed assertion's. A wrong guess costs
 * only time.
 */
static bool seems_fatal(const struct listing *listing, const struct instruction *call)
{
	const struct instruction *end = listing->instructions + listing->count, *next = call + 1;

	while (call->kind == INSN_CALL && next < end && next->kind == INSN_NOP)
		next++;
	return next > call + 1 && next < end && !is_loop_head(listing, next);
}

/* The instructions that may run from @start on, by address. The caller clears the table. */
static struct table reach_from(const struct function *function, uint64_t start)
{
	uint64_t *pending = array_grow(NULL, 0, sizeof(*pending));
	struct table seen = { 0 };
	size_t count = 1;

	pending[0] = start;
	for (size_t i = 0; i < count; i++) {
		const struct listing *listing;
		const struct instruction *at;
		uint64_t address = pending[i];

		while ((at = function__instruction_at(function, address, &listing)) &&
		       !table__put(&seen, address, &seen)) {
			if (at->target && at->kind != INSN_CALL) {
				pending = array_grow(pending, count, sizeof(*pending));
				pending[count++] = at->target;
			}
			if (!instruction__goes_on(at) || seems_fatal(listing, at))
				break;
			address += at->size;
		}
	}
	free(pending);
	return seen;
}

struct search {
	const struct function *function;
	const struct return_needs *needs;
	struct origins origins;
	struct return_site *sites;
	size_t count;
	uint64_t other_ways[MAX_SITES_OF_A_RETURN]; /* of the sites on branches; else 0 */
	bool has_taken_branch;
};

/* Returns false if @jump, which leads to where the origins hold, cannot have a probe. */
static bool add_site(struct search *search, const struct instruction *jump, bool is_taken)
{
	const struct origins *origins = &search->origins;
	const bool is_branch = jump->kind == INSN_CONDITIONAL_JUMP;
	const bool is_own_entry = jump->address == search->needs->entry;
	struct return_site site = { jump->address, RETURN_MOVED, .moved = origins->moved };

	if (!jump->emulated || search->count == MAX_SITES_OF_A_RETURN || origins->cfa_offset < 0 ||
	    origins->cfa_offset > UINT16_MAX ||
	    (!is_own_entry && function__may_be_entry(search->function, jump->address)))
		return false;
	for (size_t i = 0; i < search->count; i++)
		if (search->sites[i].address == jump->address)
			return false;
	/* Every call pays for the entry's trap anyway. */
	if (is_branch && !is_own_entry) {
		search->other_ways[search->count] =
			is_taken ? jump->address + jump->size : jump->target;
		search->has_taken_branch |= is_taken;
	}
	site.moved.cfa_offset = (uint16_t)origins->cfa_offset;
	site.moved.is_on_branch = is_branch;
	/* Each odd condition negates the one before. */
	site.moved.condition = is_branch ? jump->condition ^ is_taken : 0;
	search->sites[search->count++] = site;
	return true;
}

static bool add_jumps_to(struct search *search, uint64_t address)
{
	for (size_t i = 0; i < search->function->part_count; i++) {
		const struct listing *listing = &search->function->parts[i].listing;

		for (size_t j = 0; j < listing->count; j++) {
			const struct instruction *insn = &listing->instructions[j];

			if (insn->target == address &&
			    (insn->kind == INSN_CALL || !add_site(search, insn, true)))
				return false;
		}
	}
	return true;
}

static bool checks_canary(const struct listing *listing, const struct instruction *branch)
{
	if (branch->kind != INSN_CONDITIONAL_JUMP)
		return false;
	for (ptrdiff_t back = 1; back <= MAX_CANARY_DISTANCE; back++) {
		if (back > branch - listing->instructions || branch[-back].kind != INSN_PLAIN)
			break;
		if (branch[-back].reads_canary)
			return true;
	}
	return false;
}

/* Goes back from the return at @address until no way leads further. */
static bool cover_every_way(struct search *search, uint64_t address)
{
	const struct function *function = search->function;
	const struct listing *listing;
	const struct instruction *ret = function__instruction_at(function, address, &listing);
	const struct instruction *at = ret;
	struct origins before = search->origins;

	do {
		search->origins = before;
		if (at == listing->instructions || ret - at == MAX_STEPS ||
		    !add_jumps_to(search, at->address))
			return false;
		at--;
	} while (origins__undo(&before, function->decoder, &at->epilogue) &&
		 before.moved.unstored <= search->needs->tolerates);

	/* A switch may land anywhere, but no compiler lets one skip the stack protector. */
	if (function->has_frameless_blind_jump ||
	    (function->has_blind_jump && !checks_canary(listing, at)))
		return false;
	/* Any other callee may yet allocate, free, fail or store what the probe is to read. */
	if (at->kind == INSN_CALL && origins__outlive_calls(&search->origins, function->decoder) &&
	    call__only_unlocks(function->module, at))
		return add_site(search, at, false);
	if (at->kind != INSN_CONDITIONAL_JUMP)
		return !instruction__goes_on(at) && search->count;
	if (!add_site(search, at, false))
		return false;
	/* The stack protector's failure never comes back, whatever code follows its call. */
	if (checks_canary(listing, at))
		search->other_ways[search->count - 1] = 0;
	return true;
}

/* Whether the calls that leave the site at @index by its other way pay little for its probe. */
static bool is_cheap(const struct search *search, size_t index, uint64_t own_return)
{
	const struct function *function = search->function;
	const struct return_site *site = &search->sites[index];
	const enum success_test test = search->needs->success;
	struct table ahead = reach_from(function, search->other_ways[index]);
	bool is_in_loop = table__get(&ahead, site->address), leaves_elsewhere = false;
	size_t traps = 1;

	for (size_t i = 0; i < search->count; i++)
		traps += table__get(&ahead, search->sites[i].address) != NULL;
	for (size_t i = 0; i < function->return_count; i++)
		leaves_elsewhere |= function->returns[i] != own_return &&
				    table__get(&ahead, function->returns[i]) &&
				    !outcome__always_fails(function, function->returns[i], test);
	for (size_t i = 0; i < function->tail_jump_count; i++)
		leaves_elsewhere |= table__get(&ahead, function->tail_jumps[i]) != NULL;
	table__clear(&ahead, NULL);
	if (outcome__of(&site->moved.result, test) == SUCCEEDS)
		leaves_elsewhere = false;
	return !is_in_loop &&
	       (!search->has_taken_branch || (traps <= MAX_TRAPS && !leaves_elsewhere));
}

struct return_site epilogue__in_place(const struct function *function, uint64_t address,
				      const struct return_needs *needs)
{
	return (struct return_site){ address, .is_stepped = !function->decoder->emulates_returns,
				     .only_fails = outcome__always_fails(function, address,
									 needs->success) };
}

size_t epilogue__sites(const struct function *function, uint64_t address,
		       const struct return_needs *needs,
		       struct return_site sites[MAX_SITES_OF_A_RETURN])
{
	const struct return_site in_place = epilogue__in_place(function, address, needs);
	struct search search = { function, needs, .sites = sites };
	bool moves = in_place.is_stepped && !in_place.only_fails;

	if (moves) {
		search.origins = origins__at_return(function->decoder);
		moves = cover_every_way(&search, address);
	}
	for (size_t i = 0; moves && i < search.count; i++)
		moves = !search.other_ways[i] || is_cheap(&search, i, address);
	if (moves)
		return search.count;
	sites[0] = in_place;
	return 1;
}
