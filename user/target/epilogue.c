/* Jumps stand for a return if every way to it passes one of them, and all that lies between is
 * understood: the result and the frame's end can be traced back to registers. Only one of them may
 * be a branch, which has to fall through to the return. Compilers make the likely way fall through,
 * so the other way seldom pays for a trap, unless it is a loop.
 */
#include "target/epilogue.h"

#include <stdlib.h>

#include "util/mem.h"
#include "util/table.h"

#define MAX_STEPS 24
/* The compiler may schedule other work between the comparison and its branch. */
#define MAX_CANARY_DISTANCE 4

/* Where the values that the return needs are to be found, before some instruction. */
struct origins {
	bool cfa_from_fp;
	int64_t cfa_offset;
	uint32_t result;
	uint8_t result_bytes;
};

/* Moves @origins from after @step to before it. Returns false if it makes one of the values. */
static bool undo(const struct decoder *decoder, const struct epilogue_step *step,
		 struct origins *origins)
{
	if (origins->cfa_from_fp && step->sets & decoder->fp_register)
		return false;
	if (!origins->cfa_from_fp) {
		origins->cfa_from_fp = step->sp_from_fp;
		origins->cfa_offset += step->sp_addend;
	}
	if (!origins->result_bytes || !(step->sets & origins->result))
		return true;
	if (step->zeroes) {
		origins->result_bytes = 0;
		return true;
	}
	origins->result = step->copies;
	if (step->narrows)
		origins->result_bytes = sizeof(uint32_t);
	return origins->result;
}

static bool goes_on(const struct instruction *insn)
{
	return insn->kind == INSN_PLAIN || insn->kind == INSN_NOP || insn->kind == INSN_CALL ||
	       insn->kind == INSN_CONDITIONAL_JUMP;
}

/* Whether the way that @branch takes can lead back to it. */
static bool is_in_loop(const struct function *function, const struct instruction *branch)
{
	uint64_t *pending = array_grow(NULL, 0, sizeof(*pending));
	struct table seen = { 0 };
	size_t count = 1;
	bool loops;

	pending[0] = branch->target;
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
			if (!goes_on(at))
				break;
			address += at->size;
		}
	}
	loops = table__get(&seen, branch->address);
	table__clear(&seen, NULL);
	free(pending);
	return loops;
}

struct search {
	const struct function *function;
	struct origins origins;
	struct return_site *sites;
	size_t count;
};

/* Returns false if @jump, which leads to where the origins hold, cannot have a probe. */
static bool add_site(struct search *search, const struct instruction *jump)
{
	const struct origins *origins = &search->origins;
	const bool is_branch = jump->kind == INSN_CONDITIONAL_JUMP;

	if (!jump->emulated || search->count == MAX_SITES_OF_A_RETURN || origins->cfa_offset < 0 ||
	    origins->cfa_offset > UINT16_MAX ||
	    function__may_be_entry(search->function, jump->address) ||
	    (is_branch && is_in_loop(search->function, jump)))
		return false;
	search->sites[search->count++] = (struct return_site){
		jump->address,
		RETURN_MOVED,
		{ .cfa_offset = (uint16_t)origins->cfa_offset,
		  .cfa_from_fp = origins->cfa_from_fp,
		  .result_register = (uint8_t)__builtin_ctz(origins->result),
		  .result_bytes = origins->result_bytes,
		  .is_on_branch = is_branch,
		  .condition = is_branch ? jump->condition : 0 },
	};
	return true;
}

static bool add_jumps_to(struct search *search, uint64_t address)
{
	for (size_t i = 0; i < search->function->part_count; i++) {
		const struct listing *listing = &search->function->parts[i].listing;

		for (size_t j = 0; j < listing->count; j++) {
			const struct instruction *insn = &listing->instructions[j];

			if (insn->target == address &&
			    (insn->kind != INSN_JUMP || !add_site(search, insn)))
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
static bool cover_every_way(struct search *search, uint64_t address, bool reads_memory)
{
	const struct function *function = search->function;
	const struct listing *listing;
	const struct instruction *ret = function__instruction_at(function, address, &listing);
	const struct instruction *at = ret;

	do {
		if (at == listing->instructions || ret - at == MAX_STEPS ||
		    !add_jumps_to(search, at->address))
			return false;
		at--;
	} while (at->epilogue.is_known && !(at->epilogue.stores && reads_memory) &&
		 undo(function->decoder, &at->epilogue, &search->origins));

	/* A switch may land anywhere, but no compiler lets one skip the stack protector. */
	if (function->has_frameless_blind_jump ||
	    (function->has_blind_jump && !checks_canary(listing, at)))
		return false;
	if (at->kind == INSN_CONDITIONAL_JUMP)
		return add_site(search, at);
	return !goes_on(at) && search->count;
}

size_t epilogue__sites(const struct function *function, uint64_t address, bool reads_memory,
		       struct return_site sites[MAX_SITES_OF_A_RETURN])
{
	const struct decoder *decoder = function->decoder;
	struct search search = {
		function,
		{ false, decoder->frameless_cfa, decoder->result_register, sizeof(uint64_t) },
		.sites = sites,
	};

	if (cover_every_way(&search, address, reads_memory))
		return search.count;
	sites[0] = (struct return_site){ .address = address };
	return 1;
}
