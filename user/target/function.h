/* A function's decoded code and the ways out of it. */
#pragma once

#include "target/decoder.h"
#include "target/frames.h"
#include "target/sites.h"

#define MAX_FUNCTION_PARTS 8
#define MAX_TAIL_JUMPS 16

struct function_part {
	struct code_range range;
	struct listing listing;
};

struct function {
	struct module *module;
	const struct decoder *decoder;
	/* The body, then the cold parts that the compiler split off. */
	struct function_part parts[MAX_FUNCTION_PARTS];
	size_t part_count;

	uint64_t returns[MAX_RETURN_SITES];
	size_t return_count;
	bool has_tail_jump;
	/* The instructions; all of them unless has_unlisted_tail. */
	uint64_t tail_jumps[MAX_TAIL_JUMPS];
	size_t tail_jump_count;
	bool has_unlisted_tail;
	/* Some indirect jump may land anywhere in the function; and one may do so with no frame. */
	bool has_blind_jump;
	bool has_frameless_blind_jump;
	/* Every instruction and direct branch is known, even if the returns have a problem. */
	bool complete;
	const char *problem;

	size_t exits_seen;
};

const struct decoder *decoder_for(const struct module *module);

/* Always fills in @function, which must then be cleared. */
void function__analyze(struct function *function, struct module *module, uint64_t address,
		       uint64_t size);
void function__clear(struct function *function);

/* Whether a direct jump or call of the function lands after @low and at or before @high. */
bool function__branches_into(const struct function *function, uint64_t low, uint64_t high);
/* @is_intact says that all before @insn is skippable. Otherwise a jump, which may be a way out, is
 * left for the probe that needs it to see the result.
 */
static inline bool instruction__takes_entry(const struct instruction *insn, bool is_intact)
{
	return is_intact || (insn->emulated && insn->kind != INSN_JUMP);
}

/* Whether an entry probe could be on @address, which then cannot have a return probe as well. */
bool function__may_be_entry(const struct function *function, uint64_t address);
/* The instruction that starts at @address, and the listing that holds it; or NULL. */
const struct instruction *function__instruction_at(const struct function *function,
						   uint64_t address,
						   const struct listing **listing);
