#include "target/outcome.h"

#include "target/origins.h"
#include "util/mem.h"

#define MAX_STEPS 32
#define MAX_WAYS 8

enum outcome outcome__of(const struct formula *result, enum success_test test)
{
	if (result->source != NO_REGISTER ||
	    (test != SUCCESS_IF_ZERO && test != SUCCESS_IF_NONNULL))
		return MAY_BE_EITHER;
	return !result->addend == (test == SUCCESS_IF_ZERO) ? SUCCEEDS : FAILS;
}

/* A search back from a return, for a way on which the result may mean success. */
struct inquiry {
	const struct function *function;
	struct way {
		uint64_t address; /* the origins hold before the instruction there */
		struct origins origins;
	} ways[MAX_WAYS];
	size_t count;
};

static bool add_way(struct inquiry *inquiry, uint64_t address, const struct origins *origins)
{
	if (inquiry->count == ARRAY_SIZE(inquiry->ways))
		return false;
	inquiry->ways[inquiry->count++] = (struct way){ address, *origins };
	return true;
}

/* Adds each instruction that may run just before @way's. Returns false if one is not understood. */
static bool step_back(struct inquiry *inquiry, struct way way)
{
	const struct function *function = inquiry->function;
	const struct listing *listing;
	const struct instruction *at = function__instruction_at(function, way.address, &listing);

	for (size_t i = 0; i < function->part_count; i++) {
		const struct listing *part = &function->parts[i].listing;

		for (size_t j = 0; j < part->count; j++)
			if (part->instructions[j].target == way.address &&
			    !add_way(inquiry, part->instructions[j].address, &way.origins))
				return false;
	}
	if (at-- == listing->instructions)
		return false;
	return !instruction__goes_on(at) ||
	       ((at->kind == INSN_CONDITIONAL_JUMP ||
		 origins__undo(&way.origins, function->decoder, &at->epilogue)) &&
		add_way(inquiry, at->address, &way.origins));
}

bool outcome__always_fails(const struct function *function, uint64_t address,
			   enum success_test test)
{
	struct inquiry inquiry = { .function = function };
	size_t failures = 0;

	if (!function->decoder->result_register)
		return false;
	inquiry.ways[inquiry.count++] =
		(struct way){ address, origins__at_return(function->decoder) };
	for (size_t steps = 0; inquiry.count; steps++) {
		const struct way way = inquiry.ways[--inquiry.count];
		const struct formula *result = &way.origins.moved.result;

		if (outcome__of(result, test) == FAILS)
			failures++;
		else if (result->source == NO_REGISTER || steps > MAX_STEPS ||
			 !step_back(&inquiry, way))
			return false;
	}
	return failures;
}
