#include "target/tail_jump.h"

#include <stdlib.h>
#include <string.h>

#include "target/module_internal.h"
#include "target/relocation.h"
#include "util/mem.h"

#define MAX_STUB_BYTES 24

static const char *const echoing_names[] = { "memset", "memcpy", "memmove" };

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

static bool is_echoing(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(echoing_names); i++)
		if (!strcmp(name, echoing_names[i]))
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

struct destination tail_jump__destination(struct module *module, const struct instruction *jump)
{
	uint64_t slot = jump->target ? slot_of_stub(module, jump->target) : jump->data;
	struct bound_function bound = { .address = jump->target };

	if (slot && !module__bound_function(module, slot, &bound))
		return (struct destination){ 0 };
	if (is_echoing(bound.name) || is_echoing_at(module, bound.address))
		return (struct destination){ .returns_first_argument = true };
	return (struct destination){ .address = bound.is_resolver ? 0 : bound.address };
}
