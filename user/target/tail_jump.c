#include "target/tail_jump.h"

#include <stdlib.h>
#include <string.h>

#include "target/module_internal.h"
#include "target/relocation.h"
#include "util/mem.h"

#define MAX_STUB_BYTES 24
#define MAX_DISPATCH_LENGTH 24 /* instructions */

static const char *const echoing_names[] = { "memset", "memcpy", "memmove" };
static const char *const unlocking_names[] = { "pthread_mutex_unlock", "pthread_rwlock_unlock",
					       "pthread_spin_unlock" };

/* The slot that the PLT entry at @address jumps through; 0 if there is no such entry. */
static uint64_t slot_of_stub(const struct module *module, uint64_t address)
{
	struct listing listing = { 0 };
	uint8_t code[MAX_STUB_BYTES];
	uint64_t slot = 0, size = 0;
	Elf_Scn *section = NULL;
	const char *name;
	GElf_Shdr header;

	while (!size &&
	       (section = elf_file__next_section(module__file(module), section, &header, &name)))
		if ((!strncmp(name, ".plt", 4) || !strcmp(name, ".iplt")) &&
		    address - header.sh_addr < header.sh_size)
			size = header.sh_addr + header.sh_size - address;
	size = size < sizeof(code) ? size : sizeof(code);
	if (!size || module__read_code(module, address, code, size))
		return 0;
	/* It may fail at the next entry, which is cut off. */
	decoder_for(module)->decode(code, size, address, &listing);
	for (size_t i = 0; i < listing.count; i++) {
		const struct instruction *insn = &listing.instructions[i];

		slot = insn->data ?: insn->constant ?: slot;
		if (insn->kind == INSN_INDIRECT_JUMP)
			break;
	}
	free(listing.instructions);
	return slot;
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(name, names[i]))
			return true;
	return false;
}

/* Within the C library, the jump names no symbol. */
static bool is_echoing_at(struct module *module, uint64_t address)
{
	static struct symbol_query *query;
	const struct module_symbol *symbols;
	size_t count;

	if (!query)
		query = symbol_query__new(echoing_names, ARRAY_SIZE(echoing_names));
	symbols = module__find_symbols(module, query, &count);
	for (size_t i = 0; i < count; i++)
		if (address && symbols[i].address == address)
			return true;
	return false;
}

/* Gives 0 for an empty entry. Returns false if it holds anything but a function of this file. */
static bool read_entry(struct module *module, uint64_t slot, uint64_t *function)
{
	const struct code_range *range;
	struct bound_function bound;

	if (module__read_pointer(module, slot, function)) {
		if (!module__bound_function(module, slot, &bound) || !bound.address ||
		    bound.is_resolver)
			return false;
		*function = bound.address;
	}
	range = frames__range_at(module, *function);
	return !*function || (range && range->start == *function);
}

/* For `return handlers[kind](...)`, just after a check of `kind` against a limit. */
static struct destination read_table(struct module *module, const struct listing *listing,
				     const struct instruction *jump)
{
	struct destination to = { 0 };
	uint64_t table = 0, limit = 0;

	for (const struct instruction *at = jump;
	     at != listing->instructions && jump - at < MAX_DISPATCH_LENGTH && !(table && limit);) {
		at--;
		if (at->kind != INSN_PLAIN && at->kind != INSN_NOP &&
		    at->kind != INSN_CONDITIONAL_JUMP)
			break;
		table = table ?: at->constant_is_absolute ? 0 : at->constant;
		limit = limit ?: at->limit;
	}
	for (uint64_t i = 0; table && limit && limit < MAX_TABLE_ENTRIES && i <= limit; i++) {
		uint64_t function;

		/* The limit may be the last index, or the first beyond the table. */
		if (!read_entry(module, table + i * sizeof(function), &function))
			return i == limit ? to : (struct destination){ 0 };
		if (function)
			to.functions[to.count++] = function;
	}
	return to;
}

struct destination tail_jump__destination(struct module *module, const struct listing *listing,
					  const struct instruction *jump)
{
	uint64_t slot = jump->target ? slot_of_stub(module, jump->target) : jump->data;
	struct bound_function bound = { .address = jump->target };

	if (!jump->target && !slot)
		return read_table(module, listing, jump);
	if (slot && (!module__bound_function(module, slot, &bound) || bound.is_variable))
		return (struct destination){ 0 };
	if (is_among(bound.name, echoing_names, ARRAY_SIZE(echoing_names)) ||
	    is_echoing_at(module, bound.address))
		return (struct destination){ .returns_first_argument = true };
	return (struct destination){ { bound.address },
				     .count = bound.address && !bound.is_resolver };
}

bool call__only_unlocks(const struct module *module, const struct instruction *call)
{
	const uint64_t slot = call->target ? slot_of_stub(module, call->target) : 0;
	struct bound_function bound;

	return slot && module__bound_function(module, slot, &bound) && !bound.is_variable &&
	       is_among(bound.name, unlocking_names, ARRAY_SIZE(unlocking_names));
}
