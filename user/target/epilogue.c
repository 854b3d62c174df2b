/* The branch stands for the return if every way to the return falls through it, and all that lies
 * between is understood: the result and the frame's end can be traced back to registers. Compilers
 * make the likely way fall through, so the other way seldom pays for a trap, unless it is a loop.
 */
#include "target/epilogue.h"

#include <stdlib.h>

#include "util/mem.h"
#include "util/table.h"

#define MAX_STEPS 24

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

struct return_site epilogue__site(const struct function *function, uint64_t address,
				  bool reads_memory)
{
	const struct decoder *decoder = function->decoder;
	const struct return_site unmoved = { .address = address };
	struct origins origins = { false, decoder->frameless_cfa, decoder->result_register,
				   sizeof(uint64_t) };
	const struct listing *listing;
	const struct instruction *ret = function__instruction_at(function, address, &listing);
	const struct instruction *at = ret;

	do {
		if (at == listing->instructions || ret - at == MAX_STEPS)
			return unmoved;
		at--;
	} while (at->epilogue.is_known && !(at->epilogue.stores && reads_memory) &&
		 undo(decoder, &at->epilogue, &origins));

	if (at->kind != INSN_CONDITIONAL_JUMP || !at->emulated || function->has_blind_jump ||
	    function__may_be_entry(function, at->address) ||
	    function__branches_into(function, at->address, address) || origins.cfa_offset < 0 ||
	    origins.cfa_offset > UINT16_MAX || is_in_loop(function, at))
		return unmoved;
	return (struct return_site){
		at->address,
		RETURN_MOVED,
		{ .cfa_offset = (uint16_t)origins.cfa_offset,
		  .cfa_from_fp = origins.cfa_from_fp,
		  .result_register = (uint8_t)__builtin_ctz(origins.result),
		  .result_bytes = origins.result_bytes,
		  .is_on_branch = true,
		  .condition = at->condition },
	};
}
