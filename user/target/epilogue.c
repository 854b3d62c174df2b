/* The branch stands for the return if every way to the return falls through it, and all that lies
 * between is understood: nothing there writes memory, and the result and the frame's end can be
 * traced back to registers. Any other branch might be a busy loop's, so only this one will do.
 */
#include "target/epilogue.h"

#define MAX_STEPS 24
/* The compiler may schedule other work between the comparison and its branch. */
#define MAX_CANARY_DISTANCE 4

/* Where the values that the return needs are to be found, before some instruction. */
struct origins {
	bool cfa_from_fp;
	int64_t cfa_offset;
	uint32_t result;
	bool narrows_result;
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
	if (step->sets & origins->result) {
		origins->result = step->copies;
		origins->narrows_result |= step->narrows;
	}
	return origins->result;
}

static bool checks_canary(const struct listing *listing, const struct instruction *branch)
{
	if (!branch->jumps_if_unequal || !branch->emulated)
		return false;
	for (ptrdiff_t back = 1; back <= MAX_CANARY_DISTANCE; back++) {
		if (back > branch - listing->instructions || branch[-back].kind != INSN_PLAIN)
			break;
		if (branch[-back].reads_canary)
			return true;
	}
	return false;
}

struct return_site epilogue__site(const struct function *function, uint64_t address)
{
	const struct decoder *decoder = function->decoder;
	const struct return_site unmoved = { .address = address };
	struct origins origins = { false, decoder->frameless_cfa, decoder->result_register, false };
	const struct listing *listing;
	const struct instruction *ret = function__instruction_at(function, address, &listing);
	const struct instruction *at = ret;

	do {
		if (at == listing->instructions || ret - at == MAX_STEPS)
			return unmoved;
		at--;
	} while (at->epilogue.is_known && undo(decoder, &at->epilogue, &origins));

	if (!checks_canary(listing, at) || function->has_blind_jump ||
	    function__branches_into(function, at->address, address) || origins.cfa_offset < 0 ||
	    origins.cfa_offset > UINT16_MAX)
		return unmoved;
	return (struct return_site){ at->address,
				     true,
				     origins.cfa_from_fp,
				     (uint16_t)origins.cfa_offset,
				     (uint8_t)__builtin_ctz(origins.result),
				     origins.narrows_result };
}
