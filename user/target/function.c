/* The function is decoded from end to end, not along its branches, since jump tables and exception
 * handlers reach code that no branch names. The unwind tables then say what each way out is: a
 * return or a tail jump leaves no frame behind, whereas a switch or a jump to a cold part keeps it.
 * Where there is no frame to go by, doubt counts as a tail jump, which only costs precision.
 */
#include "target/function.h"

#include <stdlib.h>

#include "target/module_internal.h"
#include "util/mem.h"

#define MAX_PART_BYTES (UINT64_C(256) << 10)
#define MAX_FRAMELESS_COLD_BYTES 4096
#define MAX_EXITS 1024
#define MAX_EPILOGUE_LENGTH 16

enum frame {
	FRAME_UNKNOWN,
	FRAME_GONE,
	FRAME_PRESENT
};

const struct decoder *decoder_for(const struct module *module)
{
	return module__file(module)->machine == EM_X86_64 ? &decoder_x86_64 : &decoder_aarch64;
}

static bool contains(const struct code_range *range, uint64_t address)
{
	return address >= range->start && address < range->end;
}

static const struct function_part *part_at(const struct function *function, uint64_t address)
{
	for (size_t i = 0; i < function->part_count; i++)
		if (contains(&function->parts[i].range, address))
			return &function->parts[i];
	return NULL;
}

static const char *decode_part(const struct function *function, struct function_part *part)
{
	uint64_t size = part->range.end - part->range.start;
	const char *problem = NULL;
	uint8_t *code;

	if (size > MAX_PART_BYTES)
		return "it is too large to decode";
	code = xcalloc(size, 1);
	if (module__read_code(function->module, part->range.start, code, size))
		problem = "its code is not all in the file";
	else if (function->decoder->decode(code, size, part->range.start, &part->listing))
		problem = "it holds bytes that cannot be decoded";
	free(code);
	return problem;
}

static const char *add_part(struct function *function, struct code_range range)
{
	if (function->part_count == MAX_FUNCTION_PARTS)
		return "it is split into too many parts";
	for (size_t i = 0; i < function->part_count; i++)
		if (range.start < function->parts[i].range.end &&
		    function->parts[i].range.start < range.end)
			return "its size disagrees with the unwind tables";
	function->parts[function->part_count].range = range;
	return decode_part(function, &function->parts[function->part_count++]);
}

static bool cfa_at(const struct function *function, uint64_t address, struct cfa_rule *cfa)
{
	Dwarf_Frame *state = frames__state_at(function->module, address);

	if (!state)
		return false;
	*cfa = frames__cfa(function->module, state);
	free(state);
	return true;
}

static enum frame frame_at(const struct function *function, uint64_t address)
{
	struct cfa_rule cfa;

	if (!cfa_at(function, address, &cfa))
		return FRAME_UNKNOWN;
	if (cfa.base == CFA_SP && cfa.offset == function->decoder->frameless_cfa)
		return FRAME_GONE;
	return FRAME_PRESENT;
}

/* Steps back from @at through the straight-line code that leads to @exit. NULL at its start. */
static const struct instruction *step_back(const struct function_part *part,
					   const struct instruction *exit,
					   const struct instruction *at)
{
	if (at == part->listing.instructions || exit - at == MAX_EPILOGUE_LENGTH)
		return NULL;
	at--;
	if (at->kind == INSN_PLAIN || at->kind == INSN_NOP || at->kind == INSN_CONDITIONAL_JUMP)
		return at;
	return NULL;
}

static bool follows_epilogue(const struct function_part *part, const struct instruction *exit)
{
	for (const struct instruction *at = exit; (at = step_back(part, exit, at));)
		if (at->releases_stack)
			return true;
	return false;
}

/* Whether a jump from code with no frame leads to @exit, with no prologue on the way. */
static bool is_reached_frameless(const struct function *function, const struct function_part *part,
				 const struct instruction *exit)
{
	const struct instruction *first = exit, *at;

	while ((at = step_back(part, exit, first)))
		first = at;
	for (size_t i = 0; i < part->listing.count; i++) {
		at = &part->listing.instructions[i];
		if (at->kind != INSN_CALL && at->target >= first->address &&
		    at->target <= exit->address &&
		    frame_at(function, at->target) == FRAME_PRESENT &&
		    (frame_at(function, at->address) == FRAME_GONE || follows_epilogue(part, at)))
			return true;
	}
	return false;
}

static enum frame frame_at_exit(const struct function *function, const struct function_part *part,
				const struct instruction *exit)
{
	enum frame frame = frame_at(function, exit->address);

	if (frame == FRAME_PRESENT && function->decoder->lax_epilogues &&
	    (follows_epilogue(part, exit) || is_reached_frameless(function, part, exit)))
		return FRAME_GONE;
	return frame;
}

static bool is_direct_jump(const struct instruction *insn)
{
	return insn->kind == INSN_JUMP || insn->kind == INSN_CONDITIONAL_JUMP;
}

/* Code that is entered with no frame looks like a function. It is a cold part all the same if it
 * jumps back into the body, and as good as one if a branch leads to it and nothing leads out.
 */
static bool is_frameless_cold_part(const struct function *function, const struct instruction *jump,
				   struct code_range range)
{
	const struct code_range *body = &function->parts[0].range;
	bool comes_back = false, leaves = false;
	struct function_part part = { .range = range };

	if (range.end - range.start > MAX_FRAMELESS_COLD_BYTES || decode_part(function, &part)) {
		free(part.listing.instructions);
		return false;
	}
	for (size_t i = 0; i < part.listing.count; i++) {
		const struct instruction *insn = &part.listing.instructions[i];

		if (is_direct_jump(insn)) {
			comes_back |= insn->target != body->start && contains(body, insn->target);
			leaves |= !contains(&range, insn->target);
		}
		leaves |= insn->kind == INSN_RETURN || insn->kind == INSN_REFUSED_RETURN ||
			  insn->kind == INSN_INDIRECT_JUMP;
	}
	free(part.listing.instructions);
	return comes_back || (!leaves && jump->kind == INSN_CONDITIONAL_JUMP);
}

/* For the Cortex-A53's errata, linkers move an instruction out of line and jump there and back. */
static bool is_veneer(const struct function *function, const struct instruction *jump)
{
	uint64_t size = function->decoder->veneer_size;
	struct function_part part = { .range = { jump->target, jump->target + size } };
	bool found = size && !decode_part(function, &part) && part.listing.count == 2 &&
		     part.listing.instructions[0].kind == INSN_PLAIN &&
		     part.listing.instructions[1].kind == INSN_JUMP &&
		     part.listing.instructions[1].target == jump->address + jump->size;

	free(part.listing.instructions);
	return found && part_at(function, jump->address + jump->size);
}

/* @jump is NULL where the function runs off its end. */
static void add_tail_jump(struct function *function, const struct instruction *jump)
{
	function->has_tail_jump = true;
	if (jump && function->tail_jump_count < MAX_TAIL_JUMPS)
		function->tail_jumps[function->tail_jump_count++] = jump->address;
	else
		function->has_unlisted_tail = true;
}

static const char *follow_jump(struct function *function, const struct function_part *part,
			       const struct instruction *jump)
{
	enum frame here = frame_at_exit(function, part, jump);
	enum frame there = frame_at(function, jump->target);
	const struct code_range *range = frames__range_at(function->module, jump->target);

	if (is_veneer(function, jump))
		return NULL;
	if (here == FRAME_PRESENT) {
		if (there == FRAME_PRESENT && range)
			return add_part(function, *range);
		/* clang puts the label of an unreachable case just past the end. */
		if (jump->target == part->range.end)
			return NULL;
		return "it jumps to unknown code with its frame in place";
	}
	if (there == FRAME_GONE && range && is_frameless_cold_part(function, jump, *range))
		return add_part(function, *range);
	add_tail_jump(function, jump);
	return NULL;
}

/* A switch adds a table's entry to a base, or has a table of addresses within the function. */
static bool is_switch(const struct function *function, const struct function_part *part,
		      const struct instruction *jump)
{
	uint64_t first;

	if (jump->jumps_by_table)
		return module__read_data(function->module, jump->data, &first, sizeof(first)) ==
			       0 &&
		       first != function->parts[0].range.start && part_at(function, first);
	for (const struct instruction *at = jump; (at = step_back(part, jump, at));)
		if (at->writes & jump->jumps_through)
			return at->adds_registers;
	return false;
}

/* A cold part may be named by a jump table alone. gcc puts its FDE right after the body's, and
 * unlike a function's it starts with the frame already in place.
 */
static const char *add_cold_cases(struct function *function, const struct instruction *jump)
{
	const struct code_range *range =
		frames__range_at(function->module, function->parts[0].range.start);
	struct cfa_rule here, there, after;

	if (!range || !range[1].end || part_at(function, range[1].start))
		return NULL;
	range++;
	if (!cfa_at(function, jump->address, &here) || !cfa_at(function, range->start, &there) ||
	    here.base != there.base || here.offset != there.offset)
		return NULL;
	/* The PLT also starts with a word on the stack, but ends in a computed rule. */
	if (!cfa_at(function, range->end - 1, &after) ||
	    (after.base == CFA_OTHER && here.base != CFA_OTHER))
		return NULL;
	return add_part(function, *range);
}

static const char *follow_indirect_jump(struct function *function, const struct function_part *part,
					const struct instruction *jump)
{
	if (frame_at_exit(function, part, jump) == FRAME_PRESENT) {
		function->has_blind_jump = true;
		return add_cold_cases(function, jump);
	}
	if (!is_switch(function, part, jump)) {
		add_tail_jump(function, jump);
		/* After an epilogue, or through one fixed pointer, it is surely a call. */
		if (follows_epilogue(part, jump) || (jump->data && !jump->jumps_by_table))
			return NULL;
	}
	function->has_blind_jump = true;
	function->has_frameless_blind_jump = true;
	return NULL;
}

/* A bad return spoils the returns only, so the walk goes on for the sake of the entry. */
static void add_return(struct function *function, const struct function_part *part,
		       const struct instruction *insn)
{
	if (insn->kind == INSN_REFUSED_RETURN)
		function->problem = "Linux cannot probe the instruction that it returns with";
	else if (frame_at_exit(function, part, insn) == FRAME_PRESENT)
		function->problem = "the unwind tables contradict one of its returns";
	else if (function->return_count == MAX_RETURN_SITES)
		function->problem = "it has too many returns";
	else
		function->returns[function->return_count++] = insn->address;
}

static bool runs_off_its_end(const struct listing *listing)
{
	for (size_t i = listing->count; i--;) {
		enum instruction_kind kind = listing->instructions[i].kind;

		if (kind != INSN_NOP)
			return kind == INSN_PLAIN || kind == INSN_CONDITIONAL_JUMP;
	}
	return true;
}

static const char *follow_exits(struct function *function, const struct function_part *part)
{
	const char *problem = NULL;

	for (size_t i = 0; i < part->listing.count && !problem; i++) {
		const struct instruction *insn = &part->listing.instructions[i];

		if (insn->kind == INSN_RETURN || insn->kind == INSN_REFUSED_RETURN)
			add_return(function, part, insn);
		else if (insn->kind == INSN_INDIRECT_JUMP)
			problem = follow_indirect_jump(function, part, insn);
		else if (is_direct_jump(insn) && !part_at(function, insn->target))
			problem = follow_jump(function, part, insn);
		else
			continue;
		if (++function->exits_seen > MAX_EXITS)
			problem = "it has too many ways out";
	}
	if (!problem && runs_off_its_end(&part->listing) &&
	    frame_at(function, part->range.end - 1) != FRAME_PRESENT)
		add_tail_jump(function, NULL);
	return problem;
}

static int compare_address(const void *key, const void *element)
{
	uint64_t address = *(const uint64_t *)key;
	const struct instruction *insn = element;

	return (address > insn->address) - (address < insn->address);
}

const struct instruction *function__instruction_at(const struct function *function,
						   uint64_t address, const struct listing **listing)
{
	const struct function_part *part = part_at(function, address);

	if (!part)
		return NULL;
	*listing = &part->listing;
	return bsearch(&address, part->listing.instructions, part->listing.count,
		       sizeof(*part->listing.instructions), compare_address);
}

/* Either finding means that some of what was decoded is not what the CPU runs. */
static const char *check_references(const struct function *function, const struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++) {
		const struct instruction *insn = &listing->instructions[i];
		const struct listing *there;

		if (part_at(function, insn->target) &&
		    !function__instruction_at(function, insn->target, &there))
			return "it branches into the middle of an instruction";
		/* The address of the function, or of the current place, is no sign of data. */
		if (part_at(function, insn->data) && insn->data != function->parts[0].range.start &&
		    insn->data != insn->address && insn->data != insn->address + insn->size)
			return "it may hold data among its instructions";
	}
	return NULL;
}

static const char *walk(struct function *function, uint64_t address, uint64_t size)
{
	const char *problem;

	if (!size) {
		const struct code_range *range = frames__range_at(function->module, address);

		if (!range || range->start != address)
			return "neither its symbol nor the unwind tables give its size";
		size = range->end - address;
	}
	problem = add_part(function, (struct code_range){ address, address + size });
	for (size_t i = 0; i < function->part_count && !problem; i++)
		problem = follow_exits(function, &function->parts[i]);
	for (size_t i = 0; i < function->part_count && !problem; i++)
		problem = check_references(function, &function->parts[i].listing);
	return problem;
}

void function__analyze(struct function *function, struct module *module, uint64_t address,
		       uint64_t size)
{
	const char *problem;

	*function = (struct function){ .module = module, .decoder = decoder_for(module) };
	problem = walk(function, address, size);
	function->complete = !problem;
	if (problem)
		function->problem = problem;
}

void function__clear(struct function *function)
{
	for (size_t i = 0; i < function->part_count; i++)
		free(function->parts[i].listing.instructions);
	function->part_count = 0;
}

bool function__branches_into(const struct function *function, uint64_t low, uint64_t high)
{
	for (size_t i = 0; i < function->part_count; i++) {
		const struct listing *listing = &function->parts[i].listing;

		for (size_t j = 0; j < listing->count; j++)
			if (listing->instructions[j].target > low &&
			    listing->instructions[j].target <= high)
				return true;
	}
	return false;
}

bool function__may_be_entry(const struct function *function, uint64_t address)
{
	const struct listing *body = &function->parts[0].listing;
	bool is_intact = true;

	for (size_t i = 0; i < body->count; i++) {
		const struct instruction *insn = &body->instructions[i];

		if (insn->address == address)
			return instruction__takes_entry(insn, is_intact);
		if (insn->emulated || !(insn->skippable || insn->prologue.is_known))
			break;
		is_intact &= insn->skippable;
	}
	return false;
}
