#include "target/sites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "target/epilogue.h"
#include "target/module_internal.h"
#include "target/tail_jump.h"
#include "util/mem.h"

#define MAX_ENTRY_MOVE 24 /* instructions */
#define MAX_FOLLOWED_FUNCTIONS 16
#define MAX_IFUNC_CANDIDATES 256
#define SCAN_CHUNK_BYTES 65536
#define MAX_SCAN_BYTES (1024 * MIB)

/* Whether each call comes to @address from the function's start, and nothing else comes there. */
static bool is_passed_once(const struct function *function, uint64_t address, uint32_t sp_drop)
{
	/* A jump made with a frame in place cannot land where there is none yet. */
	if (sp_drop ? function->has_blind_jump : function->has_frameless_blind_jump)
		return false;
	return !function__branches_into(function, function->parts[0].range.start, address);
}

/* What a function has done by some instruction near its start. */
struct prologue {
	uint32_t sp_drop;
	bool is_intact, has_own_frame;
	int64_t frame_record;		 /* where it has saved one, from the CFA; or 0 */
	uint32_t holders[SOURCE_RETURN]; /* masks of the registers that have each source by now */
};

/* Returns false if a source that is needed is then in no register where the probe would look. */
static bool follow_sources(struct prologue *done, const struct prologue_step *step,
			   const struct site_needs *needs)
{
	bool are_kept = true;

	for (size_t i = SOURCE_ARG0; i < SOURCE_RETURN; i++) {
		const bool is_copied = done->holders[i] & step->copies && needs->takes_copies &&
				       i < SOURCE_ARG0 + REGISTER_ARGUMENTS;

		if (!done->holders[i])
			continue;
		done->holders[i] =
			is_copied ? done->holders[i] | step->sets : done->holders[i] & ~step->sets;
		are_kept &= done->holders[i] != 0;
	}
	return are_kept;
}

/* Returns false if a probe after @insn could not recover the frame, or what else it needs. */
static bool pass(struct prologue *done, const struct instruction *insn,
		 const struct site_needs *needs)
{
	const struct prologue_step *step = &insn->prologue;
	int64_t place;

	done->sp_drop += insn->sp_drop;
	done->is_intact &= insn->skippable;
	place = (int64_t)step->offset - done->sp_drop;
	if (step->saves_frame_record && !done->has_own_frame)
		done->frame_record = place;
	if (!follow_sources(done, step, needs))
		return false;
	if (insn->skippable)
		return true;
	done->has_own_frame |= step->sets_fp;
	if (step->sets_fp)
		return place < 0 && place == done->frame_record;
	if (needs->reads_memory_at_entry &&
	    (step->stores_anywhere || (step->stored_bytes && place + step->stored_bytes > 0)))
		return false;
	return step->is_known;
}

static void note_copies(const struct prologue *done, const struct decoder *decoder,
			struct function_sites *sites)
{
	for (size_t i = 0; i < REGISTER_ARGUMENTS; i++) {
		const uint32_t holders = done->holders[SOURCE_ARG0 + i];

		sites->entry_copies[i] = holders & decoder->source_registers[SOURCE_ARG0 + i] ?
						 0 :
						 (uint8_t)__builtin_ffs((int)holders);
	}
}

static void move_entry(const struct function *function, struct site_needs needs,
		       struct function_sites *sites)
{
	const struct listing *body = &function->parts[0].listing;
	bool must_move = body->instructions[0].rewritten;
	struct prologue done = { .is_intact = true };

	for (size_t i = 0; i < SOURCE_RETURN; i++)
		done.holders[i] =
			needs.sources & 1U << i ? function->decoder->source_registers[i] : 0;
	for (size_t i = 0; i < body->count && i <= MAX_ENTRY_MOVE; i++) {
		const struct instruction *insn = &body->instructions[i];

		if (insn->emulated || (must_move && !insn->rewritten)) {
			if (done.sp_drop > UINT16_MAX / 2 ||
			    !instruction__takes_entry(insn, done.is_intact) ||
			    !is_passed_once(function, insn->address, done.sp_drop))
				return;
			must_move = false;
			sites->entry = insn->address;
			sites->entry_sp_drop = done.sp_drop;
			sites->entry_has_own_frame = done.has_own_frame;
			sites->entry_is_emulated = insn->emulated;
			note_copies(&done, function->decoder, sites);
		}
		if (insn->emulated || !pass(&done, insn, &needs))
			return;
	}
}

static const struct return_site *return_at(const struct function_sites *sites, uint64_t address)
{
	for (size_t i = 0; i < sites->return_count; i++)
		if (sites->returns[i].address == address)
			return &sites->returns[i];
	return NULL;
}

/* Returns false if it does not fit. Functions that overlap may have a return in common. */
static bool add_return(struct function_sites *sites, struct return_site site)
{
	if (return_at(sites, site.address))
		return true;
	if (sites->return_count == MAX_RETURN_SITES)
		return false;
	sites->returns[sites->return_count++] = site;
	return true;
}

/* A branch may lead to a return either way, but its probe can stand for only one of them. */
static bool are_free(const struct function_sites *sites, const struct return_site *found,
		     size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct return_site *there = return_at(sites, found[i].address);

		if (there && there->moved.condition != found[i].moved.condition)
			return false;
	}
	return true;
}

static bool add_returns(struct function_sites *sites, const struct function *function,
			struct site_needs row)
{
	const struct return_needs needs = { row.tolerates, row.success, sites->entry };

	for (size_t i = 0; i < function->return_count; i++) {
		struct return_site found[MAX_SITES_OF_A_RETURN];
		size_t count = epilogue__sites(function, function->returns[i], &needs, found);
		size_t yet_to_come = function->return_count - i - 1;

		/* Seeing every return comes before seeing one cheaply. */
		if (!are_free(sites, found, count) ||
		    (count > 1 && sites->return_count + count + yet_to_come > MAX_RETURN_SITES)) {
			found[0] = epilogue__in_place(function, function->returns[i], &needs);
			count = 1;
		}
		for (size_t j = 0; j < count; j++)
			if (!add_return(sites, found[j]))
				return false;
	}
	return true;
}

static bool makes_calls(const struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		if (listing->instructions[i].kind == INSN_CALL)
			return true;
	return false;
}

int sites__find(struct module *module, uint64_t address, uint64_t size, struct site_needs needs,
		struct function_sites *sites)
{
	struct function function;

	if (!module__has_code(module, address, 1))
		return -EFAULT;
	function__analyze(&function, module, address, size);
	*sites = (struct function_sites){
		.entry = address,
		.has_tail_jump = function.has_tail_jump,
		.problem = function.problem,
	};
	if (function.complete)
		move_entry(&function, needs, sites);
	if (!function.problem) {
		add_returns(sites, &function, needs);
		sites->only_jumps =
			!sites->return_count && !makes_calls(&function.parts[0].listing);
	}
	function__clear(&function);
	return 0;
}

size_t sites__count(const struct function_sites *sites, enum return_place place)
{
	size_t count = 0;

	for (size_t i = 0; i < sites->return_count; i++)
		count += sites->returns[i].place == place;
	return count;
}

size_t sites__single_stepped(const struct function_sites *sites)
{
	size_t count = 0;

	for (size_t i = 0; i < sites->return_count; i++)
		count += sites->returns[i].is_stepped && !sites->returns[i].only_fails;
	return count;
}

bool sites__entry_also_returns(const struct function_sites *sites)
{
	return return_at(sites, sites->entry);
}

/* A function's sites so far, and the functions that its tail jumps have led to. */
struct pursuit {
	struct function_sites sites;
	uint64_t starts[MAX_FOLLOWED_FUNCTIONS];
	size_t start_count;
};

static bool can_be_probed(struct module *module, uint64_t address)
{
	struct function function;

	function__analyze(&function, module, address, 0);
	function__clear(&function);
	return !function.problem && !function.has_unlisted_tail &&
	       !function.has_frameless_blind_jump;
}

/* Returns false if the function at @address is not going to be followed. */
static bool pursue(struct pursuit *pursuit, struct module *module, uint64_t address)
{
	for (size_t i = 0; i < pursuit->start_count; i++)
		if (pursuit->starts[i] == address)
			return true;
	if (pursuit->start_count == MAX_FOLLOWED_FUNCTIONS || !can_be_probed(module, address))
		return false;
	pursuit->starts[pursuit->start_count++] = address;
	return true;
}

static struct return_site returning_first_argument(const struct decoder *decoder, uint64_t address)
{
	if (decoder->argument_register == decoder->result_register)
		return (struct return_site){ address, .place = RETURN_IN_PLACE };
	return (struct return_site){
		address,
		RETURN_MOVED,
		.moved = { .cfa_offset = (uint16_t)decoder->frameless_cfa,
			   .result.source = (uint8_t)__builtin_ctz(decoder->argument_register) },
	};
}

/* Another file's returns are left alone: the jump may lead to something as busy as free(). */
static bool add_tail_jump(struct pursuit *pursuit, const struct function *function,
			  uint64_t address)
{
	const struct listing *listing;
	const struct instruction *jump = function__instruction_at(function, address, &listing);
	struct destination to = tail_jump__destination(function->module, listing, jump);
	struct return_site site = { address, .place = RETURN_OUT_OF_SIGHT };
	size_t followed = 0;

	while (followed < to.count && pursue(pursuit, function->module, to.functions[followed]))
		followed++;
	if (to.count && followed == to.count)
		return true;
	/* A probe here would also fire where the function does not leave. */
	if (jump->kind == INSN_CONDITIONAL_JUMP || function->has_frameless_blind_jump ||
	    function__may_be_entry(function, address))
		return false;
	if (to.returns_first_argument)
		site = returning_first_argument(function->decoder, address);
	site.is_stepped = !jump->emulated && !function->decoder->emulates_returns;
	return add_return(&pursuit->sites, site);
}

void sites__follow_tail_jumps(struct module *module, uint64_t address, uint64_t size,
			      struct site_needs needs, struct function_sites *sites)
{
	struct pursuit pursuit = { *sites, { address }, 1 };
	bool is_covered = true;

	for (size_t i = 0; i < pursuit.start_count && is_covered; i++) {
		struct function function;

		function__analyze(&function, module, pursuit.starts[i], i ? 0 : size);
		is_covered = !function.problem && !function.has_unlisted_tail &&
			     add_returns(&pursuit.sites, &function, needs);
		for (size_t j = 0; j < function.tail_jump_count && is_covered; j++)
			is_covered = add_tail_jump(&pursuit, &function, function.tail_jumps[j]);
		function__clear(&function);
	}
	if (is_covered &&
	    sites__count(&pursuit.sites, RETURN_OUT_OF_SIGHT) < pursuit.sites.return_count) {
		*sites = pursuit.sites;
		sites->has_tail_jump = false;
	}
}

struct ifunc_search {
	uint64_t targets[MAX_IFUNC_TARGETS];
	size_t count;
	size_t candidates;
};

/* Takes the constants that are the start of a function. Fails if there are too many to list. */
static bool collect_targets(struct module *module, uint64_t resolver, const struct listing *listing,
			    struct ifunc_search *search)
{
	for (size_t i = 0; i < listing->count; i++) {
		const struct instruction *insn = &listing->instructions[i];
		const struct code_range *range;
		size_t known = 0;

		if (insn->constant == resolver || !module__has_code(module, insn->constant, 1))
			continue;
		/* In relocatable code an immediate is a number, however like an address it looks.
		 */
		if (insn->constant_is_absolute && module__file(module)->type == ET_DYN)
			continue;
		if (++search->candidates > MAX_IFUNC_CANDIDATES)
			return false;
		range = frames__range_at(module, insn->constant);
		if (!range || range->start != insn->constant)
			continue;
		while (known < search->count && search->targets[known] != insn->constant)
			known++;
		if (known == MAX_IFUNC_TARGETS)
			return false;
		if (known == search->count)
			search->targets[search->count++] = insn->constant;
	}
	return true;
}

size_t sites__ifunc_targets(struct module *module, uint64_t resolver, uint64_t size,
			    uint64_t targets[MAX_IFUNC_TARGETS])
{
	struct ifunc_search search = { 0 };
	struct function function;
	bool known;

	function__analyze(&function, module, resolver, size);
	known = function.complete && !function.has_tail_jump;
	for (size_t i = 0; i < function.part_count && known; i++)
		known = collect_targets(module, resolver, &function.parts[i].listing, &search);
	function__clear(&function);
	if (!known)
		return 0;
	memcpy(targets, search.targets, search.count * sizeof(*targets));
	return search.count;
}

/* Matches at every possible offset instead of decoding, which is faster and never loses step. */
static void scan_segment(struct module *module, const struct code_segment *segment, uint8_t *chunk,
			 void (*visit)(void *, uint64_t address), void *context)
{
	const struct decoder *decoder = decoder_for(module);

	for (uint64_t done = 0; done < segment->size; done += SCAN_CHUNK_BYTES) {
		uint64_t size = segment->size - done, start = segment->address + done;

		if (size > SCAN_CHUNK_BYTES + MAX_CALL_BYTES)
			size = SCAN_CHUNK_BYTES + MAX_CALL_BYTES;
		if (module__read_code(module, start, chunk, size))
			return;
		for (size_t i = 0; i < size && i < SCAN_CHUNK_BYTES; i += decoder->alignment) {
			uint64_t target = 0;
			size_t length =
				decoder->match_call(chunk + i, size - i, start + i, &target);

			if (length && (!target || module__has_code(module, target, 1)))
				visit(context, start + i + length);
		}
	}
}

void sites__for_each_call_return(struct module *module, void (*visit)(void *, uint64_t address),
				 void *context)
{
	uint8_t *chunk = xcalloc(SCAN_CHUNK_BYTES + MAX_CALL_BYTES, 1);
	uint64_t budget = MAX_SCAN_BYTES;
	size_t count;
	const struct code_segment *segments = module__code_segments(module, &count);

	for (size_t i = 0; i < count && segments[i].size <= budget; i++) {
		scan_segment(module, &segments[i], chunk, visit, context);
		budget -= segments[i].size;
	}
	free(chunk);
}
