#include "stacks/symbols.h"

#include <stdlib.h>
#include <string.h>

#include "stacks/demangle.h"
#include "stacks/lines.h"
#include "target/debug_file.h"
#include "target/module_internal.h"
#include "util/mem.h"
#include "util/table.h"

/* How many symbols back to look for one that encloses those after it. */
#define MAX_NESTING 64
/* libtorch_cpu.so has about 350,000. */
#define MAX_FUNCTIONS (2U << 20)

/* Names stay in the file: a large library has tens of megabytes of them, and stacks use few. */
struct function_symbol {
	uint64_t address;
	uint64_t name_offset;
	uint32_t size;
	uint16_t rank;		/* the lowest among aliases is shown */
	uint16_t in_debug_file; /* as wide as it is because padding would be compared in sharing */
};

struct gathering {
	const struct module *module;
	struct function_symbol *symbols;
	size_t count;
	bool in_debug_file;
};

struct names {
	struct module *module;
	struct elf_file *debug_file;
	const struct function_symbol *symbols;
	size_t count;
	struct lines *lines;
	struct table locations;
};

/* Prefers exported names, then those without leading underscores, strong ones and short ones. */
static uint16_t rank_alias(const Elf64_Sym *symbol, const char *name)
{
	unsigned int binding = ELF64_ST_BIND(symbol->st_info), underscores = 0, length = 0;
	unsigned int visibility = ELF64_ST_VISIBILITY(symbol->st_other);
	bool hidden = binding == STB_LOCAL || visibility == STV_HIDDEN;

	while (underscores < 3 && name[underscores] == '_')
		underscores++;
	while (length < 63 && name[length] && name[length] != '@')
		length++;
	return hidden << 9 | underscores << 7 | (binding == STB_WEAK) << 6 | length;
}

static void add_symbol(void *context, const Elf64_Sym *symbol, const char *name,
		       uint64_t name_offset)
{
	unsigned int type = ELF64_ST_TYPE(symbol->st_info);
	struct gathering *found = context;

	if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
	    symbol->st_shndx == SHN_UNDEF || !symbol->st_size || symbol->st_size > UINT32_MAX ||
	    !module__has_code(found->module, symbol->st_value, symbol->st_size) ||
	    found->count == MAX_FUNCTIONS)
		return;
	found->symbols = array_grow(found->symbols, found->count, sizeof(*found->symbols));
	found->symbols[found->count++] = (struct function_symbol){
		.address = symbol->st_value,
		.name_offset = name_offset,
		.size = symbol->st_size,
		.rank = rank_alias(symbol, name),
		.in_debug_file = found->in_debug_file,
	};
}

/* Among symbols at one address the best comes last, since look-ups go backwards. */
static int compare_symbols(const void *left, const void *right)
{
	const struct function_symbol *a = left, *b = right;

	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	if (a->rank != b->rank)
		return a->rank > b->rank ? -1 : 1;
	return (a->name_offset < b->name_offset) - (a->name_offset > b->name_offset);
}

static void free_location(void *data)
{
	struct source_location *location = data;

	while (location) {
		struct source_location *call = (struct source_location *)location->call;

		free((void *)location->inlined);
		free((void *)location->function);
		free((void *)location->file);
		free(location);
		location = call;
	}
}

static void free_names(void *data)
{
	struct names *names = data;

	table__clear(&names->locations, free_location);
	lines__free(names->lines);
	elf_file__close(names->debug_file);
	module__unshare(names->module, names->symbols);
	free(names);
}

static struct names *load_names(struct module *module)
{
	struct names *names = xcalloc(1, sizeof(*names));
	struct elf_file *file = module__file(module);
	struct gathering found = { .module = module };
	GElf_Shdr header;

	names->module = module;
	names->lines = lines__new(module, file);
	elf_file__for_each_symbol(file, add_symbol, &found);

	if (!names->lines || !elf_file__section(file, ".symtab", &header))
		names->debug_file = debug_file__find(module);
	if (names->debug_file) {
		found.in_debug_file = true;
		elf_file__for_each_symbol(names->debug_file, add_symbol, &found);
		if (!names->lines)
			names->lines = lines__new(module, names->debug_file);
	}
	if (found.count)
		qsort(found.symbols, found.count, sizeof(*found.symbols), compare_symbols);
	names->symbols = module__share(module, found.symbols, found.count * sizeof(*found.symbols));
	names->count = found.count;
	return names;
}

static const struct function_symbol *symbol_at(const struct names *names, uint64_t address)
{
	size_t low = 0, high = names->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (names->symbols[middle].address <= address)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t back = 1; back <= low && back <= MAX_NESTING; back++) {
		const struct function_symbol *symbol = &names->symbols[low - back];

		if (address - symbol->address < symbol->size)
			return symbol;
	}
	return NULL;
}

static char *read_name(const struct names *names, const struct function_symbol *symbol)
{
	const struct elf_file *file =
		symbol->in_debug_file ? names->debug_file : module__file(names->module);
	uint64_t size = file->size - symbol->name_offset;
	char name[MAX_SYMBOL_NAME_BYTES + 1], demangled[MAX_DEMANGLED_BYTES];

	if (size > MAX_SYMBOL_NAME_BYTES)
		size = MAX_SYMBOL_NAME_BYTES;
	if (elf_file__read(file, symbol->name_offset, name, size))
		return NULL;
	name[size] = '\0';
	name[strcspn(name, "@")] = '\0';
	return name[0] ? xstrdup(demangle(name, demangled)) : NULL;
}

static void read_lines(struct lines *lines, uint64_t address, struct source_location *location)
{
	for (uint32_t depth = 0; location; depth++) {
		char *inlined, demangled[MAX_DEMANGLED_BYTES];
		struct source_location *call = NULL;

		location->file = lines__find(lines, address, depth, &location->line, &inlined);
		if (inlined && depth < MAX_INLINED) {
			location->inlined = xstrdup(demangle(inlined, demangled));
			location->call = call = xcalloc(1, sizeof(*call));
		}
		free(inlined);
		location = call;
	}
}

const struct source_location *symbols__locate(struct module *module, uint64_t address)
{
	struct module_cache *cache = module__cache(module, CACHE_NAMES);
	const struct function_symbol *symbol;
	struct source_location *location;
	struct names *names;

	if (!cache->data)
		*cache = (struct module_cache){ load_names(module), free_names };
	names = cache->data;
	location = table__get(&names->locations, address);
	if (location)
		return location;

	location = xcalloc(1, sizeof(*location));
	symbol = symbol_at(names, address);
	if (symbol)
		location->function = read_name(names, symbol);
	if (names->lines)
		read_lines(names->lines, address, location);
	table__put(&names->locations, address, location);
	return location;
}
