/* The inspector's page reader, on this very process. */
#include <errno.h>

#include "inspect/inspection.h"
#include "sandbox.h"

#define PAGES 64
#define MARK UINT64_C(0x1122334455667788)

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

/* Its first page is marked, and no other has been touched. */
static uint64_t *map_marked(int flags, int fd)
{
	uint64_t *words = mmap(NULL, PAGES * page_size(), PROT_READ | PROT_WRITE, flags, fd, 0);

	assert_ptr_not_equal(words, MAP_FAILED);
	madvise(words, PAGES * page_size(), MADV_NOHUGEPAGE);
	words[0] = MARK;
	return words;
}

static struct memory *open_self(const atomic_bool *cancel)
{
	struct memory_source *source;

	assert_int_equal(process_source__open(getpid(), &source), 0);
	return memory__new(source, cancel);
}

struct watch {
	uint64_t start, pages;
};

static void count_pages(void *context, uint64_t address, const uint64_t *words, size_t count)
{
	struct watch *watch = context;

	(void)words;
	for (uint64_t at = address; at < address + 8 * count; at += MEMORY_PAGE)
		watch->pages += at - watch->start < PAGES * page_size() && at % page_size() == 0;
}

static uint64_t scanned_pages(struct memory *memory, const void *start)
{
	struct watch watch = { (uintptr_t)start, 0 };

	memory__scan(memory, count_pages, &watch);
	return watch.pages;
}

static void test_no_page_is_faulted_in(void **state)
{
	uint64_t *words = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1), word = 1;
	struct memory *memory = open_self(NULL);
	unsigned char resident[PAGES], expected[PAGES] = { 1 };

	(void)state;
	assert_int_equal(memory__u64(memory, (uintptr_t)words), MARK);
	assert_true(memory__read(memory, (uintptr_t)words + 5 * page_size(), &word, sizeof(word)));
	assert_int_equal(word, 0);
	assert_int_equal(mincore(words, PAGES * page_size(), resident), 0);
	assert_memory_equal(resident, expected, PAGES);
	memory__free(memory);
}

static void test_shared_memory_and_data_files_are_not_read(void **state)
{
	const int fd = open("data", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	uint64_t *maps[3], word;
	struct memory *memory;

	(void)state;
	assert_int_equal(ftruncate(fd, (off_t)(PAGES * page_size())), 0);
	maps[0] = map_marked(MAP_SHARED | MAP_ANONYMOUS, -1);
	maps[1] = map_marked(MAP_SHARED, fd);
	maps[2] = map_marked(MAP_PRIVATE, fd);
	memory = open_self(NULL);
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++)
		assert_false(memory__read(memory, (uintptr_t)maps[i], &word, sizeof(word)));
	memory__free(memory);
	close(fd);
}

static void test_a_heap_that_grew_is_read_but_no_new_shared_mapping(void **state)
{
	struct memory *memory = open_self(NULL);
	const uint64_t *heap = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	const uint64_t *shared = map_marked(MAP_SHARED | MAP_ANONYMOUS, -1);

	(void)state;
	assert_int_equal(memory__u64(memory, (uintptr_t)heap), MARK);
	assert_int_equal(memory__u64(memory, (uintptr_t)shared), 0);
	assert_int_equal(memory__u64(memory, UINT64_MAX - 7), 0);
	assert_false(memory__is_gone(memory));
	memory__free(memory);
}

static void test_the_cache_serves_until_it_is_forgotten(void **state)
{
	uint64_t *words = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct memory *memory = open_self(NULL);

	(void)state;
	assert_int_equal(memory__u64(memory, (uintptr_t)words), MARK);
	*(volatile uint64_t *)words = 7;
	assert_int_equal(memory__u64(memory, (uintptr_t)words), MARK);
	memory__forget(memory);
	assert_int_equal(memory__u64(memory, (uintptr_t)words), 7);
	memory__free(memory);
}

static void test_a_scan_passes_over_unused_pages_and_buffers(void **state)
{
	uint64_t *words = map_marked(MAP_PRIVATE | MAP_ANONYMOUS, -1);
	struct memory *memory;

	(void)state;
	memset(words, 1, 40 * page_size());
	memory = open_self(NULL);
	assert_int_equal(scanned_pages(memory, words), 40);
	memory__skip(memory, (uintptr_t)words + 16, 30 * page_size());
	assert_int_equal(scanned_pages(memory, words), 11);
	assert_int_equal(scanned_pages(memory, words), 11);
	memory__free(memory);
}

static void test_a_cancelled_inspection_gives_nothing(void **state)
{
	const atomic_bool cancel = true;
	struct inspection *inspection = NULL;

	(void)state;
	assert_int_equal(inspection__take(getpid(), &cancel, &inspection), -ECANCELED);
	assert_null(inspection);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_no_page_is_faulted_in),
		sandboxed_test(test_shared_memory_and_data_files_are_not_read),
		cmocka_unit_test(test_a_heap_that_grew_is_read_but_no_new_shared_mapping),
		cmocka_unit_test(test_the_cache_serves_until_it_is_forgotten),
		cmocka_unit_test(test_a_scan_passes_over_unused_pages_and_buffers),
		cmocka_unit_test(test_a_cancelled_inspection_gives_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
