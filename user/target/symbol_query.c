/* Finds a fixed set of names in one pass over a module's symbol tables. */
#include <stdlib.h>
#include <string.h>

#include "target/debug_file.h"
#include "target/module_internal.h"
#include "target/usdt.h"
#include "util/mem.h"
#include "util/table.h"

#define MAX_MATCHES 16384

struct wanted_name {
	const char *name;
	uint32_t index;
};

struct symbol_query {
	uint64_t id; /* unlike its address, never reused */
	struct wanted_name *sorted;
	const char *debug_trigger;
	size_t count;
};

struct answer {
	struct module_symbol *symbols;
	size_t count;
};

struct search {
	const struct module *module;
	const struct symbol_query *query;
	struct answer *answer;
	bool wants_debug_file;
};

static int compare_wanted(const void *left, const void *right)
{
	const struct wanted_name *a = left, *b = right;

	return strcmp(a->name, b->name);
}

struct symbol_query *symbol_query__new(const char *const *names, size_t count)
{
	static uint64_t last_id;
	struct symbol_query *query = xcalloc(1, sizeof(*query));

	query->id = ++last_id;
	query->count = count;
	query->sorted = xcalloc(count, sizeof(*query->sorted));
	for (size_t i = 0; i < count; i++)
		query->sorted[i] = (struct wanted_name){ .name = names[i], .index = i };
	qsort(query->sorted, count, sizeof(*query->sorted), compare_wanted);
	return query;
}

void symbol_query__use_debug_files(struct symbol_query *query, const char *name)
{
	query->debug_trigger = name;
}

void symbol_query__free(struct symbol_query *query)
{
	if (!query)
		return;
	free(query->sorted);
	free(query);
}

/* strcmp, with @name ending at its version. */
static int compare_unversioned(const char *wanted, const char *name)
{
	while (*wanted && *wanted == *name) {
		wanted++;
		name++;
	}
	return (unsigned char)*wanted - (*name == '@' ? 0 : (unsigned char)*name);
}

static size_t first_not_below(const struct symbol_query *query, const char *name)
{
	size_t low = 0, high = query->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_unversioned(query->sorted[middle].name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool describe(const struct module *module, const Elf64_Sym *symbol,
		     struct module_symbol *found)
{
	if (symbol->st_shndx == SHN_UNDEF) {
		*found = (struct module_symbol){ .kind = SYMBOL_IMPORT };
		return true;
	}
	*found = (struct module_symbol){ .address = symbol->st_value, .size = symbol->st_size };
	switch (ELF64_ST_TYPE(symbol->st_info)) {
	case STT_FUNC:
		found->kind = SYMBOL_FUNCTION;
		return module__has_code(module, found->address, 1);
	case STT_GNU_IFUNC:
		found->kind = SYMBOL_IFUNC;
		return module__has_code(module, found->address, 1);
	case STT_OBJECT:
		found->kind = SYMBOL_OBJECT;
		return symbol->st_shndx != SHN_ABS;
	default:
		return false;
	}
}

static void add_match(struct search *search, const char *name, struct module_symbol found)
{
	const struct symbol_query *query = search->query;
	struct answer *answer = search->answer;

	/* A query may hold one name several times. */
	for (size_t i = first_not_below(query, name); i < query->count; i++) {
		if (compare_unversioned(query->sorted[i].name, name) != 0 ||
		    answer->count == MAX_MATCHES)
			break;
		found.name_index = query->sorted[i].index;
		answer->symbols = array_grow(answer->symbols, answer->count, sizeof(found));
		answer->symbols[answer->count++] = found;
		search->wants_debug_file |= found.kind != SYMBOL_IMPORT && query->debug_trigger &&
					    !strcmp(query->sorted[i].name, query->debug_trigger);
	}
}

static void match_symbol(void *context, const Elf64_Sym *symbol, const char *name,
			 uint64_t name_offset)
{
	struct search *search = context;
	struct module_symbol found;

	(void)name_offset;
	if (describe(search->module, symbol, &found))
		add_match(search, name, found);
}

static void match_probe(void *context, const char *name, uint64_t address, uint64_t semaphore)
{
	add_match(context, name,
		  (struct module_symbol){
			  .kind = SYMBOL_USDT, .address = address, .size = semaphore });
}

static void search_module(struct module *module, struct search *search)
{
	struct elf_file *debug_file;

	elf_file__for_each_symbol(module__file(module), match_symbol, search);
	usdt__for_each_entry_probe(module, match_probe, search);
	debug_file = search->wants_debug_file ? debug_file__find(module) : NULL;
	if (debug_file)
		elf_file__for_each_symbol(debug_file, match_symbol, search);
	elf_file__close(debug_file);
}

static int compare_found(const void *left, const void *right)
{
	const struct module_symbol *a = left, *b = right;

	if (a->name_index != b->name_index)
		return a->name_index < b->name_index ? -1 : 1;
	if (a->address != b->address)
		return a->address < b->address ? -1 : 1;
	return (a->size < b->size) - (a->size > b->size);
}

static void drop_duplicates(struct answer *answer)
{
	struct module_symbol *symbols = answer->symbols;
	size_t kept = 1;

	if (!answer->count)
		return;
	qsort(symbols, answer->count, sizeof(*symbols), compare_found);
	for (size_t i = 1; i < answer->count; i++)
		if (symbols[i].name_index != symbols[kept - 1].name_index ||
		    symbols[i].address != symbols[kept - 1].address)
			symbols[kept++] = symbols[i];
	answer->count = kept;
}

static void free_answer(void *data)
{
	struct answer *answer = data;

	free(answer->symbols);
	free(answer);
}

static void free_answers(void *answers)
{
	table__clear(answers, free_answer);
	free(answers);
}

const struct module_symbol *module__find_symbols(struct module *module,
						 const struct symbol_query *query, size_t *count)
{
	struct module_cache *cache = module__cache(module, CACHE_QUERIES);
	struct search search = { .module = module, .query = query };

	if (!cache->data)
		*cache = (struct module_cache){ xcalloc(1, sizeof(struct table)), free_answers };
	search.answer = table__get(cache->data, query->id);
	if (!search.answer) {
		search.answer = xcalloc(1, sizeof(*search.answer));
		search_module(module, &search);
		drop_duplicates(search.answer);
		table__put(cache->data, query->id, search.answer);
	}
	*count = search.answer->count;
	return search.answer->symbols;
}
