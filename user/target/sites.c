#include "target/sites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "target/epilogue.h"
#include "target/module_internal.h"
#include "util/mem.h"

#define MAX_ENTRY_MOVE 16 /* instructions */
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

static void move_entry(const struct function *function, struct function_sites *sites)
{
	const struct listing *body = &function->parts[0].listing;
	bool must_move = body->instructions[0].rewritten;
	uint32_t sp_drop = 0;

	for (size_t i = 0; i < body->count && i <= MAX_ENTRY_MOVE; i++) {
		const struct instruction *insn = &body->instructions[i];

		if (insn->emulated || (must_move && !insn->rewritten)) {
			if (sp_drop > UINT16_MAX / 2 ||
			    !is_passed_once(function, insn->address, sp_drop))
				return;
			must_move = false;
			sites->entry = insn->address;
			sites->entry_sp_drop = sp_drop;
			sites->entry_is_emulated = insn->emulated;
			if (!sp_drop)
				sites->flat_entry = insn->address;
		}
		if (insn->emulated || !insn->skippable)
			return;
		sp_drop += insn->sp_drop;
	}
}

static void find_second_entry(const struct function *function, struct function_sites *sites)
{
	const struct listing *body = &function->parts[0].listing;
	const struct instruction *insn = body->instructions, *last = insn + body->count - 1;

	if (sites->entry != sites->flat_entry) {
		sites->second_entry = sites->entry;
		sites->second_sp_drop = sites->entry_sp_drop;
		return;
	}
	while (insn < last && insn->address != sites->flat_entry)
		insn++;
	if (insn < last && insn->skippable && insn->sp_drop <= UINT16_MAX && !insn[1].rewritten &&
	    is_passed_once(function, insn[1].address, insn->sp_drop)) {
		sites->second_entry = insn[1].address;
		sites->second_sp_drop = insn->sp_drop;
	}
}

/* Returns false if they do not fit. Functions that overlap may have a return in common. */
static bool add_returns(struct function_sites *sites, const struct function *function)
{
	for (size_t i = 0; i < function->return_count; i++) {
		struct return_site site = epilogue__site(function, function->returns[i]);
		size_t known = 0;

		while (known < sites->return_count && sites->returns[known].address != site.address)
			known++;
		if (known == MAX_RETURN_SITES)
			return false;
		if (known == sites->return_count)
			sites->returns[sites->return_count++] = site;
	}
	return true;
}

int sites__find(struct module *module, uint64_t address, uint64_t size,
		struct function_sites *sites)
{
	struct function function;

	if (!module__has_code(module, address, 1))
		return -EFAULT;
	function__analyze(&function, module, address, size);
	*sites = (struct function_sites){
		.entry = address,
		.flat_entry = address,
		.has_tail_jump = function.has_tail_jump,
		.problem = function.problem,
	};
	if (function.complete) {
		move_entry(&function, sites);
		find_second_entry(&function, sites);
	}
	if (!function.problem)
		add_returns(sites, &function);
	function__clear(&function);
	return 0;
}

static void add_once(uint64_t *list, size_t *count, uint64_t address)
{
	for (size_t i = 0; i < *count; i++)
		if (list[i] == address)
			return;
	list[(*count)++] = address;
}

void sites__follow_tail_jumps(struct module *module, uint64_t address, uint64_t size,
			      struct function_sites *sites)
{
	uint64_t starts[2 * MAX_TAIL_TARGETS] = { address };
	struct function_sites all = *sites;
	size_t start_count = 1;

	for (size_t i = 0; i < start_count; i++) {
		struct function function;
		bool is_known;

		function__analyze(&function, module, starts[i], i ? 0 : size);
		is_known = !function.problem && !function.has_unknown_tail &&
			   add_returns(&all, &function);
		function__clear(&function);
		for (size_t j = 0; j < function.tail_target_count; j++)
			add_once(starts, &start_count, function.tail_targets[j]);
		if (!is_known || start_count > MAX_TAIL_TARGETS)
			return;
	}
	all.has_tail_jump = false;
	*sites = all;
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
