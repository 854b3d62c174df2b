#include "fixtures/resize.h"

#include <dwarf.h>
#include <sys/resource.h>

#include "stacks/demangle.h"
#include "stacks/lines.h"
#include "stacks/symbols.h"
#include "target/frames.h"

#define BY_BUILD_ID ".build-id/01/23456789abcdef.debug"

static const struct source_location *locate(struct fixture fixture, const char *label)
{
	return symbols__locate(fixture.module, fixture__address(fixture, label));
}

static void check_location(const struct source_location *location, const char *function,
			   uint32_t line)
{
	static const char file[] = "/tests/unit/fixtures/names.c";

	assert_non_null(location->function);
	assert_string_equal(location->function, function);
	assert_int_equal(location->line, line);
	assert_non_null(location->file);
	assert_int_equal(location->file[0], '/');
	assert_string_equal(location->file + strlen(location->file) - strlen(file), file);
}

static void gives_names_and_lines(void **state)
{
	static const char *const files[] = { "names-dwarf4.so", "names-dwarf5.so",
					     "names-clang.so" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct fixture fixture = fixture__open(files[i]);

		check_location(locate(fixture, "plain"), "plain", 100);
		check_location(locate(fixture, "file_local"), "file_local", 200);
		check_location(locate(fixture, "_ZN4pool5Arena8allocateEmPKc"),
			       "pool::Arena::allocate(unsigned long, char const*)", 301);
		assert_string_equal(locate(fixture, "__internal_name")->function, "public_name");
		assert_string_equal(locate(fixture, "old_version")->function, "versioned");
		assert_ptr_equal(locate(fixture, "plain"), locate(fixture, "plain"));
		fixture__close(fixture);
	}
}

static void names_an_inlined_function_and_its_call(void **state)
{
	static const char *const files[] = { "names-dwarf4.so", "names-dwarf5.so",
					     "names-clang.so" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		struct fixture fixture = fixture__open(files[i]);
		uint64_t address = fixture__address(fixture, "outer");
		const struct source_location *location;

		do
			location = symbols__locate(fixture.module, address++);
		while (location->function && !location->inlined);
		check_location(location, "outer", 400);
		assert_string_equal(location->inlined, "inner");
		assert_int_equal(location->call->line, 500);
		assert_null(location->call->inlined);
		fixture__close(fixture);
	}
}

static void never_gives_the_nearest_name(void **state)
{
	struct fixture fixture = fixture__open("code-x86_64.so");
	uint64_t end = fixture__address(fixture, "no_cfi");

	(void)state;
	assert_string_equal(symbols__locate(fixture.module, end - 1)->function, "outermost");
	assert_null(symbols__locate(fixture.module, end)->function);
	assert_null(symbols__locate(fixture.module, end)->file);
	assert_int_equal(symbols__locate(fixture.module, end)->line, 0);
	assert_null(symbols__locate(fixture.module, 0)->function);
	assert_null(symbols__locate(fixture.module, UINT64_MAX)->function);
	fixture__close(fixture);
}

static uint32_t line_with_program_of(uint32_t size)
{
	struct resized resized =
		resized__new("names-dwarf4.so", ".debug_line", size, DW_LNS_negate_stmt);
	struct fixture fixture;
	uint32_t line;

	memcpy(resized.section, &size, sizeof(size));
	fixture = resized__open(resized, "names-dwarf4.so");
	assert_string_equal(locate(fixture, "plain")->function, "plain");
	line = locate(fixture, "plain")->line;
	fixture__close(fixture);
	return line;
}

static void a_huge_line_program_costs_only_its_lines(void **state)
{
	(void)state;
	assert_int_equal(line_with_program_of(8 * MIB), 100);
	assert_int_equal(line_with_program_of(8 * MIB + 1), 0);
}

/* Each byte of the program adds a row, so libdw wants hundreds of megabytes for it. */
static void lines_are_read_within_a_limit_and_not_in_our_memory(void **state)
{
	const uint32_t size = 4 * MIB;
	struct resized resized = resized__new("names-dwarf4.so", ".debug_line", size, DW_LNS_copy);
	struct fixture costly, modest = fixture__open("names-dwarf5.so");
	struct rusage before, after;

	(void)state;
	memcpy(resized.section, &size, sizeof(size));
	costly = resized__open(resized, "names-dwarf4.so");
	lines__limit_memory(32 * MIB);
	getrusage(RUSAGE_SELF, &before);
	check_location(locate(modest, "plain"), "plain", 100);
	assert_string_equal(locate(costly, "plain")->function, "plain");
	assert_null(locate(costly, "plain")->file);
	check_location(locate(modest, "file_local"), "file_local", 200);
	getrusage(RUSAGE_SELF, &after);
	assert_in_range(after.ru_maxrss - before.ru_maxrss, 0, 16 * 1024);
	lines__limit_memory(1024 * MIB);
	fixture__close(costly);
	fixture__close(modest);
}

static struct module *open_copy(struct fixture fixture, const uint8_t *bytes, size_t size)
{
	struct module *copy;

	assert_int_equal(module_set__open(fixture.set, memory_file(bytes, size), "copy", -1, &copy),
			 0);
	return copy;
}

/* All three have one build ID. */
static void copies_share_what_is_equal_and_no_more(void **state)
{
	struct fixture fixture = fixture__open("names-dwarf4.so");
	uint64_t address = fixture__address(fixture, "file_local");
	size_t size;
	uint8_t *bytes = fixture_bytes("names-dwarf4.so", &size), *name;
	struct module *copy = open_copy(fixture, bytes, size), *forged;

	(void)state;
	while ((name = memmem(bytes, size, "file_local", strlen("file_local"))))
		*name = 'm';
	forged = open_copy(fixture, bytes, size);
	assert_string_equal(symbols__locate(forged, address)->function, "mile_local");
	assert_non_null(frames__range_at(copy, address));
	assert_ptr_equal(frames__range_at(copy, address),
			 frames__range_at(fixture.module, address));
	check_location(symbols__locate(copy, address), "file_local", 200);
	module__release(forged);
	module__release(copy);
	check_location(locate(fixture, "file_local"), "file_local", 200);
	fixture__close(fixture);
	free(bytes);
}

static void install(const char *fixture, const char *path)
{
	size_t size;
	uint8_t *bytes = fixture_bytes(fixture, &size);
	int fd;

	put_file(path, "");
	fd = open(path, O_WRONLY);
	assert_int_equal(write(fd, bytes, size), size);
	close(fd);
	free(bytes);
}

/* Whether a stripped names-@variant, as /lib/names.so under ./root, gets a local function's name.
 * The debug directories are /symbols, meant for that root, and ./host.
 */
static bool finds_debug_file(const char *sandbox, const char *variant)
{
	char *host = xasprintf("%s/host", sandbox), *name = xasprintf("names-%s.so", variant);
	char *stripped = xasprintf("names-%s.stripped", variant);
	const char *const dirs[] = { "/symbols", host, NULL };
	struct fixture full = fixture__open(name), target = { .set = module_set__new(dirs) };
	const struct source_location *location;
	bool found;
	int root;

	mkdir("root", 0755);
	root = open("root", O_PATH);
	assert_int_equal(module_set__open(target.set, fixture_fd(stripped), "/lib/names.so", root,
					  &target.module),
			 0);
	close(root);
	assert_string_equal(
		symbols__locate(target.module, fixture__address(full, "plain"))->function, "plain");
	location = symbols__locate(target.module, fixture__address(full, "file_local"));
	found = location->function != NULL;
	if (found)
		check_location(location, "file_local", 200);
	fixture__close(target);
	fixture__close(full);
	free(stripped);
	free(name);
	free(host);
	return found;
}

static void searches_each_place(void **state)
{
	static const char *const by_id[] = { "root/usr/lib/debug/" BY_BUILD_ID,
					     "root/symbols/" BY_BUILD_ID, "host/" BY_BUILD_ID };
	static const char *const by_link[] = {
		"root/lib/names-noid.debug",
		"root/lib/.debug/names-noid.debug",
		"root/usr/lib/debug/lib/names-noid.debug",
		"root/symbols/names-noid.debug",
		"host/lib/names-noid.debug",
	};

	assert_false(finds_debug_file(*state, "dwarf4"));
	for (size_t i = 0; i < ARRAY_SIZE(by_id); i++) {
		install("names-dwarf4.debug", by_id[i]);
		assert_true(finds_debug_file(*state, "dwarf4"));
		unlink(by_id[i]);
	}
	assert_false(finds_debug_file(*state, "noid"));
	for (size_t i = 0; i < ARRAY_SIZE(by_link); i++) {
		install("names-noid.debug", by_link[i]);
		assert_true(finds_debug_file(*state, "noid"));
		unlink(by_link[i]);
	}
}

static void rejects_mismatched_files(void **state)
{
	int fd;

	install("names-noid.debug", "host/" BY_BUILD_ID);
	assert_false(finds_debug_file(*state, "dwarf4"));
	install("program-static", "host/" BY_BUILD_ID);
	assert_false(finds_debug_file(*state, "dwarf4"));

	install("names-noid.debug", "root/lib/names-noid.debug");
	fd = open("root/lib/names-noid.debug", O_WRONLY | O_APPEND);
	assert_int_equal(write(fd, "", 1), 1);
	close(fd);
	assert_false(finds_debug_file(*state, "noid"));
}

static void stays_in_the_root(void **state)
{
	const char *link = "root/lib/names-noid.debug";
	char *outside = xasprintf("%s/outside", (char *)*state);

	install("names-noid.debug", "outside");
	install("names-noid.debug", "root/lib/inside");
	assert_int_equal(symlink(outside, link), 0);
	assert_false(finds_debug_file(*state, "noid"));
	assert_int_equal(unlink(link) || symlink("../../outside", link), 0);
	assert_false(finds_debug_file(*state, "noid"));
	assert_int_equal(unlink(link) || mkfifo(link, 0600), 0);
	assert_false(finds_debug_file(*state, "noid"));
	assert_int_equal(unlink(link) || symlink("/lib/inside", link), 0);
	assert_true(finds_debug_file(*state, "noid"));
	free(outside);
}

static void check_demangled(const char *name, const char *expected)
{
	char buffer[MAX_DEMANGLED_BYTES];

	assert_string_equal(demangle(name, buffer), expected);
}

static char *repeat(char *end, const char *text, int count)
{
	while (count--)
		end = stpcpy(end, text);
	return end;
}

/* Each type is the first template with the previous type twice over, which doubles the text. */
static char *add_doublings(char *end)
{
	for (const char *id = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *id; id++)
		end += sprintf(end, "S_IS%c_S%c_E", *id, *id);
	return end;
}

static void a_name_that_costs_too_much_stays_mangled(void **state)
{
	char name[4097], *end;

	(void)state;
	add_doublings(stpcpy(name, "_Z1f1AIiiE"));
	check_demangled(name, name);

	/* A pack expansion is searched, for minutes, before any of it is printed. */
	stpcpy(add_doublings(stpcpy(name, "_Z1fDpFv1AIiiE")), "E");
	check_demangled(name, name);

	stpcpy(repeat(stpcpy(name, "_Z1f"), "P", 4091), "i");
	check_demangled(name, name);

	/* Two function types, of templates and of references, then each again: 20 MB of stack. */
	end = repeat(stpcpy(name, "_Z1fIiEvFv1AIiE"), "S_IE", 480);
	stpcpy(repeat(stpcpy(end, "EFv"), "RT_", 660), "ESDE_S1E3_");
	check_demangled(name, name);

	check_demangled("_Z", "_Z");
	check_demangled("_Z1fv.cold", "f() [clone .cold]");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(gives_names_and_lines),
		cmocka_unit_test(names_an_inlined_function_and_its_call),
		cmocka_unit_test(never_gives_the_nearest_name),
		cmocka_unit_test(a_huge_line_program_costs_only_its_lines),
		cmocka_unit_test(lines_are_read_within_a_limit_and_not_in_our_memory),
		cmocka_unit_test(copies_share_what_is_equal_and_no_more),
		sandboxed_test(searches_each_place),
		sandboxed_test(rejects_mismatched_files),
		sandboxed_test(stays_in_the_root),
		cmocka_unit_test(a_name_that_costs_too_much_stays_mangled),
	};

	return cmocka_run_group_tests(tests, find_fixtures, NULL);
}
