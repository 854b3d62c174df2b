#include "target/origins.h"

static uint32_t mask_of(const struct formula *formula)
{
	return formula->source == NO_REGISTER ? 0 : 1U << formula->source;
}

struct origins origins__at_return(const struct decoder *decoder)
{
	const uint8_t result = (uint8_t)__builtin_ctz(decoder->result_register);

	return (struct origins){ decoder->frameless_cfa, .moved = { .result.source = result } };
}

/* Puts the step's value in the place of the register that it sets. Returns false if the outcome
 * has no longer the form of a formula.
 */
static bool substitute(struct formula *formula, const struct epilogue_step *step)
{
	const struct formula *inner = &step->value;
	const unsigned int shift = formula->shift + inner->shift;
	const bool is_narrow = formula->is_narrow || inner->is_narrow;
	uint64_t addend;

	if (!(step->sets & mask_of(formula)))
		return true;
	/* A cut can be put off until the end only if nothing is computed in 64 bits after it. */
	if (!step->has_value || shift >= 64 ||
	    (is_narrow && !formula->is_narrow && (formula->shift || formula->addend)))
		return false;
	addend = ((uint64_t)(int64_t)inner->addend << formula->shift) +
		 (uint64_t)(int64_t)formula->addend;
	*formula = (struct formula){ (int32_t)addend, inner->source, (uint8_t)shift,
				     .is_narrow = is_narrow };
	return is_narrow || (int64_t)addend == formula->addend;
}

static void undo_store(struct moved_return *moved, const struct epilogue_step *step)
{
	bool is_known = step->stores != STORES_ANYTHING;

	if (moved->has_store)
		is_known &= step->stores != STORES_WORD &&
			    substitute(&moved->store_address, step) &&
			    substitute(&moved->store_value, step);
	if (!is_known || moved->unstored == UNSTORED_ANYTHING) {
		moved->unstored = UNSTORED_ANYTHING;
		moved->has_store = false;
		moved->store_address = moved->store_value = (struct formula){ 0 };
	} else if (step->stores) {
		moved->unstored = UNSTORED_KNOWN;
		if (step->stores == STORES_WORD) {
			moved->has_store = true;
			moved->store_address = step->address;
			moved->store_value = step->value;
		}
	}
}

bool origins__undo(struct origins *origins, const struct decoder *decoder,
		   const struct epilogue_step *step)
{
	struct moved_return *moved = &origins->moved;

	if (!step->is_known || (moved->cfa_from_fp && step->sets & decoder->fp_register))
		return false;
	if (!moved->cfa_from_fp) {
		moved->cfa_from_fp = step->sp_from_fp;
		origins->cfa_offset += step->sp_addend;
	}
	undo_store(moved, step);
	return substitute(&moved->result, step);
}

bool origins__outlive_calls(const struct origins *origins, const struct decoder *decoder)
{
	const struct moved_return *moved = &origins->moved;
	uint32_t used = mask_of(&moved->result);

	if (moved->has_store)
		used |= mask_of(&moved->store_address) | mask_of(&moved->store_value);
	return !(used & ~decoder->preserved_registers);
}
