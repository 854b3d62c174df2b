/* The test maps files into itself, and reads its own layout. */
#include "sandbox.h"

#include <sys/sendfile.h>

#include "target/layout.h"
#include "target/module.h"
#include "util/clock.h"

#define FIRST BUILD_DIR "/fixtures/names-dwarf4.so"
#define SECOND BUILD_DIR "/fixtures/names-dwarf5.so"
#define SPAN (128 * 1024)

static struct module_set *modules;
static struct layout layout;
static char *place;

/* With @path NULL, anonymous memory. */
static void map_here(const char *path, int protection)
{
	int fd = path ? open(path, O_RDONLY) : -1;
	int flags = MAP_PRIVATE | MAP_FIXED | (path ? 0 : MAP_ANONYMOUS);

	assert_ptr_equal(mmap(place, SPAN, protection, flags, fd, 0), place);
	if (fd >= 0)
		close(fd);
}

static int set_up(void **state)
{
	(void)state;
	modules = module_set__new(NULL);
	place = mmap(NULL, SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return place == MAP_FAILED;
}

static int tear_down(void **state)
{
	(void)state;
	layout__clear(&layout);
	module_set__free(modules);
	return munmap(place, SPAN);
}

/* Returns whether code had gone since the last reading. */
static bool update(uint32_t epoch, uint64_t second)
{
	struct layout_reading reading;
	bool has_lost_code;

	assert_int_equal(layout_reading__take(getpid(), &reading), 0);
	reading.time_ns = second * NS_PER_SECOND;
	has_lost_code = layout__has_lost_code(&layout, &reading);
	layout__update(&layout, &reading, epoch, modules, getpid());
	layout_reading__clear(&reading);
	return has_lost_code;
}

static const char *name_in(uint32_t epoch)
{
	const struct mapping *mapping = layout__find(&layout, (uintptr_t)place, epoch);

	if (!mapping)
		return "nothing";
	return mapping->module ? basename(module__path(mapping->module)) : "no module";
}

static size_t modules_here(void)
{
	const struct mapping *mapping;
	size_t cursor = 0, count = 0;

	while ((mapping = layout__next_module(&layout, &cursor)))
		count += mapping->where.start == (uintptr_t)place;
	return count;
}

static void one_address_has_a_file_for_each_epoch(void **state)
{
	(void)state;
	map_here(FIRST, PROT_READ | PROT_EXEC);
	assert_false(update(1, 1));
	assert_false(update(2, 1));
	map_here(SECOND, PROT_READ | PROT_EXEC);
	assert_true(update(4, 1));

	assert_string_equal(name_in(0), "nothing");
	assert_string_equal(name_in(1), "names-dwarf4.so");
	assert_string_equal(name_in(2), "names-dwarf4.so");
	/* No reading was taken then, so either name could be wrong. */
	assert_string_equal(name_in(3), "nothing");
	assert_string_equal(name_in(4), "names-dwarf5.so");
	assert_string_equal(name_in(5), "nothing");
	assert_int_equal(modules_here(), 1);
}

static void an_unmapped_file_lingers_for_late_stacks(void **state)
{
	(void)state;
	map_here(FIRST, PROT_READ | PROT_EXEC);
	update(0, 1);
	map_here(NULL, PROT_NONE);
	assert_true(update(1, 10));
	assert_int_equal(modules_here(), 0);
	assert_false(update(1, 12));
	assert_string_equal(name_in(0), "names-dwarf4.so");
	assert_string_equal(name_in(1), "nothing");
	update(1, 13);
	assert_string_equal(name_in(0), "nothing");
}

static void anonymous_code_comes_and_goes_within_an_epoch(void **state)
{
	(void)state;
	update(0, 1);
	map_here(NULL, PROT_READ | PROT_EXEC);
	assert_false(update(0, 1));
	assert_string_equal(name_in(0), "no module");
	map_here(FIRST, PROT_READ | PROT_EXEC);
	assert_false(update(0, 1));
	assert_string_equal(name_in(0), "names-dwarf4.so");
}

static void copy_over(const char *source, const char *path)
{
	int from = open(source, O_RDONLY), to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	assert_true(sendfile(to, from, NULL, SPAN) > 0);
	close(from);
	close(to);
}

static const struct module *module_in(uint32_t epoch)
{
	return layout__find(&layout, (uintptr_t)place, epoch)->module;
}

static void a_file_overwritten_between_two_epochs_is_read_again(void **state)
{
	int file = memfd_create("library", 0);
	char *path = xasprintf("/proc/self/fd/%d", file);

	(void)state;
	copy_over(FIRST, path);
	map_here(path, PROT_READ | PROT_EXEC);
	update(1, 1);
	assert_int_equal(fchmod(file, 0700), 0);
	update(2, 1);
	copy_over(SECOND, path);
	update(3, 1);

	assert_non_null(module_in(1));
	assert_ptr_equal(module_in(2), module_in(1));
	assert_non_null(module_in(3));
	assert_ptr_not_equal(module_in(3), module_in(1));
	assert_int_equal(modules_here(), 1);
	close(file);
	free(path);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(one_address_has_a_file_for_each_epoch, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(an_unmapped_file_lingers_for_late_stacks, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(anonymous_code_comes_and_goes_within_an_epoch,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_file_overwritten_between_two_epochs_is_read_again,
						set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
