#include "fixtures/resize.h"

#include <errno.h>

#include "stacks/cfi.h"
#include "stacks/symbols.h"
#include "target/sites.h"

#define DAMAGED_COPIES 300
#define BASE UINT64_C(0x7f0000000000)

static void shares_one_module_per_file(void **state)
{
	struct fixture fixture = fixture__open("names-dwarf4.so");
	int fd = fixture_fd("names-dwarf4.so"), kept = module__fd(fixture.module);
	struct module *again;

	(void)state;
	assert_int_equal(module_set__open(fixture.set, fd, "other", -1, &again), 0);
	assert_ptr_equal(again, fixture.module);
	assert_string_equal(module__path(again), "names-dwarf4.so");
	assert_int_equal(fcntl(fd, F_GETFD), -1);
	module__release(again);
	assert_int_not_equal(fcntl(kept, F_GETFD), -1);
	fixture__close(fixture);
	assert_int_equal(fcntl(kept, F_GETFD), -1);
}

static void refuses_other_files(void **state)
{
	struct module_set *set = fixture_set("x86_64");
	int fds[] = { fixture_fd("code-aarch64.so"), fixture_fd("."), memory_file("\177ELF", 4) };
	struct module *module = NULL;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		assert_int_equal(module_set__open(set, fds[i], "file", -1, &module), -ENOEXEC);
		assert_int_equal(fcntl(fds[i], F_GETFD), -1);
	}
	assert_null(module);
	module_set__free(set);
}

static void check_symbol(const struct module_symbol *symbol, uint32_t index, enum symbol_kind kind,
			 struct label label)
{
	assert_int_equal(symbol->name_index, index);
	assert_int_equal(symbol->kind, kind);
	assert_int_equal(symbol->address, label.address);
	assert_int_equal(symbol->size, label.size);
}

static void finds_each_symbol_once(void **state)
{
	static const char *const names[] = { "plain", "versioned",  "indirect", "counter", "getpid",
					     "plai",  "file_local", "plainer",	"plain" };
	static const char *const files[] = { "names-dwarf4.so", "names-clang.so" };
	struct symbol_query *query = symbol_query__new(names, ARRAY_SIZE(names));

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct fixture file = fixture__open(files[i]);
		size_t count;
		const struct module_symbol *found =
			module__find_symbols(file.module, query, &count);

		assert_int_equal(count, 8);
		check_symbol(&found[0], 0, SYMBOL_FUNCTION, fixture__label(file, "plain"));
		check_symbol(&found[1], 1, SYMBOL_FUNCTION, fixture__label(file, "old_version"));
		check_symbol(&found[2], 1, SYMBOL_FUNCTION, fixture__label(file, "new_version"));
		check_symbol(&found[3], 2, SYMBOL_IFUNC, fixture__label(file, "indirect"));
		check_symbol(&found[4], 3, SYMBOL_OBJECT, fixture__label(file, "counter"));
		check_symbol(&found[5], 4, SYMBOL_IMPORT, (struct label){ 0 });
		check_symbol(&found[6], 6, SYMBOL_FUNCTION, fixture__label(file, "file_local"));
		check_symbol(&found[7], 8, SYMBOL_FUNCTION, fixture__label(file, "plain"));
		assert_ptr_equal(module__find_symbols(file.module, query, &count), found);
		fixture__close(file);
	}
	symbol_query__free(query);
}

/* Maps the code as a loader with pages of @page bytes would, at @bias. */
static void check_bias(const char *name, uint64_t page, uint64_t bias)
{
	struct fixture fixture = fixture__open(name);
	size_t count;
	const struct code_segment *code = module__code_segments(fixture.module, &count);
	uint64_t found, last = code->size - 1;

	assert_int_equal(count, 1);
	assert_int_equal(module__code_size(fixture.module), code->size);
	assert_int_equal(module__load_bias(fixture.module, bias + (code->address & -page),
					   code->offset & -page, &found),
			 0);
	assert_int_equal(found, bias);
	assert_int_equal(module__load_bias(fixture.module, bias + ((code->address + last) & -page),
					   (code->offset + last) & -page, &found),
			 0);
	assert_int_equal(found, bias);
	assert_int_equal(module__load_bias(fixture.module, bias, 1024 * MIB, &found), -ENOENT);

	assert_int_equal(module__code_offset(fixture.module, code->address + last, &found), 0);
	assert_int_equal(found, code->offset + last);
	assert_int_equal(module__code_offset(fixture.module, code->address + last + 1, &found),
			 -EFAULT);
	fixture__close(fixture);
}

static void translates_addresses(void **state)
{
	(void)state;
	check_bias("names-dwarf4.so", 4096, BASE);
	check_bias("names-64k.so", 65536, BASE);
	check_bias("code-x86_64.so", 4096, BASE);
	check_bias("code-aarch64.so", 4096, BASE);
	check_bias("code-aarch64.so", 65536, BASE);
	check_bias("program-static", 4096, 0);
	check_bias("program-static-pie", 4096, BASE);
}

static void finds_a_note_without_sections(void **state)
{
	static const char gnu_note[] = "\3\0\0\0GNU\0\x01\x23";
	struct fixture fixture = fixture__open("names-dwarf4.stripped");
	size_t size;
	uint8_t *bytes = fixture_bytes("names-dwarf4.stripped", &size);
	uint8_t *note = memmem(bytes, size, gnu_note, sizeof(gnu_note) - 1);
	Elf64_Ehdr *header = (Elf64_Ehdr *)bytes;
	struct module *bare;
	const void *found;

	(void)state;
	assert_non_null(note);
	header->e_shoff = header->e_shnum = header->e_shstrndx = 0;
	assert_int_equal(module_set__open(fixture.set, memory_file(bytes, size), "bare", -1, &bare),
			 0);
	found = elf_file__note(module__file(bare), "GNU", NT_GNU_BUILD_ID, &size);
	assert_non_null(found);
	assert_memory_equal(found, note + 8, size);
	module__release(bare);
	fixture__close(fixture);
	free(bytes);
}

static bool has_sections_with_names_ending_in(uint8_t last)
{
	static const char name[] = "names-dwarf4.so";
	struct fixture fixture = resized__open(resized__new(name, ".shstrtab", 1, last), name);
	GElf_Shdr header;
	bool found = elf_file__section(module__file(fixture.module), ".text", &header);

	fixture__close(fixture);
	return found;
}

static void refuses_section_names_without_an_end(void **state)
{
	(void)state;
	assert_true(has_sections_with_names_ending_in('\0'));
	assert_false(has_sections_with_names_ending_in('x'));
}

static void use_address(void *module, uint64_t address)
{
	uint64_t targets[MAX_IFUNC_TARGETS], offset;
	struct function_sites sites;

	cfi__rule_at(module, address);
	symbols__locate(module, address);
	sites__ifunc_targets(module, address, 0, targets);
	if (sites__find(module, address, 0, NEEDS_EVERYTHING, &sites))
		return;
	assert_int_equal(module__code_offset(module, sites.entry, &offset), 0);
	for (size_t i = 0; i < sites.return_count; i++)
		assert_int_equal(module__code_offset(module, sites.returns[i].address, &offset), 0);
}

static void use_everything(struct module *module)
{
	static const char *const names[] = { "plain",	 "indirect",	  "split",
					     "resolver", "framed_switch", "frameless_split" };
	struct symbol_query *query = symbol_query__new(names, ARRAY_SIZE(names));
	size_t count;
	const struct module_symbol *found = module__find_symbols(module, query, &count);

	for (size_t i = 0; i < count; i++)
		use_address(module, found[i].address);
	sites__for_each_call_return(module, use_address, module);
	elf_file__note(module__file(module), "GNU", NT_GNU_BUILD_ID, &count);
	symbol_query__free(query);
}

/* Overwrites a few bytes, skipping the padding that most of a small file consists of. */
static void corrupt(uint8_t *bytes, size_t size, unsigned short seed[3])
{
	for (long left = 1 + nrand48(seed) % 24; left;) {
		size_t at = nrand48(seed) % size;

		if (!bytes[at] && nrand48(seed) % 8)
			continue;
		bytes[at] = nrand48(seed) % 4 ? nrand48(seed) : 0xff;
		left--;
	}
}

static void use_damaged_copy(const char *name, unsigned short seed[3])
{
	struct module_set *set = fixture_set(name);
	long damage = nrand48(seed) % 8;
	struct module *module;
	size_t size;
	uint8_t *bytes = fixture_bytes(name, &size);
	size_t cut = nrand48(seed) % size;

	if (damage > 1)
		corrupt(bytes, size, seed);
	if (module_set__open(set, memory_file(bytes, damage == 0 ? cut : size), name, -1,
			     &module) == 0) {
		/* The target may also truncate a file that is already open. */
		if (damage == 1)
			assert_int_equal(ftruncate(module__fd(module), cut), 0);
		use_everything(module);
		module__release(module);
	}
	module_set__free(set);
	free(bytes);
}

static void survives_damaged_files(void **state)
{
	static const char *const files[] = {
		"code-x86_64.so",  "code-x86_64-nohdr.so", "code-aarch64-debugframe.so",
		"names-dwarf4.so", "names-dwarf5.so",	   "names-dwarf4.stripped",
		"names-clang.so",
	};
	unsigned short seed[3] = { 1, 2, 3 };

	(void)state;
	for (size_t i = 0; i < DAMAGED_COPIES * ARRAY_SIZE(files); i++)
		use_damaged_copy(files[i % ARRAY_SIZE(files)], seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(shares_one_module_per_file),
		cmocka_unit_test(refuses_other_files),
		cmocka_unit_test(finds_each_symbol_once),
		cmocka_unit_test(translates_addresses),
		cmocka_unit_test(finds_a_note_without_sections),
		cmocka_unit_test(refuses_section_names_without_an_end),
		cmocka_unit_test(survives_damaged_files),
	};

	return cmocka_run_group_tests(tests, find_fixtures, NULL);
}
