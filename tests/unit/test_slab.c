#include "sandbox.h"

#include <stdbool.h>

#include "util/slab.h"

#define WORDS 13
#define SIZE (WORDS * sizeof(uint64_t))
#define COUNT 5000 /* four chunks */

static uint64_t *objects[COUNT];

/* Allocates object @i or frees it. In between it holds its own number, so an overlap shows. */
static void toggle(struct slab *slab, size_t i)
{
	uint64_t *object = objects[i] ?: slab__alloc(slab, SIZE);

	for (size_t word = 0; word < WORDS; word++) {
		assert_int_equal(object[word], objects[i] ? i + 1 : 0);
		object[word] = i + 1;
	}
	if (objects[i])
		slab__free(slab, object, SIZE);
	objects[i] = objects[i] ? NULL : object;
}

static bool is_mapped(uintptr_t address)
{
	return !msync((void *)(address & -(uintptr_t)getpagesize()), 1, MS_ASYNC);
}

static void objects_stay_apart_and_empty_chunks_go_back(void **state)
{
	struct slab slab = { 0 };
	uintptr_t first, last;
	uint64_t random = 1;

	(void)state;
	for (size_t i = 0; i < COUNT; i++)
		toggle(&slab, i);
	assert_ptr_equal(objects[1], objects[0] + WORDS);
	first = (uintptr_t)objects[0];
	last = (uintptr_t)objects[COUNT - 1];
	for (size_t i = 0; i < COUNT; i++)
		toggle(&slab, i);
	assert_false(is_mapped(first));
	assert_true(is_mapped(last));

	for (int step = 0; step < 20 * COUNT; step++) {
		random = random * 6364136223846793005ULL + 1442695040888963407ULL;
		toggle(&slab, (random >> 33) % COUNT);
	}
	for (size_t i = 0; i < COUNT; i++)
		if (objects[i])
			toggle(&slab, i);
	slab__trim(&slab);
	assert_null(LIST_FIRST(&slab.with_room));
	assert_false(is_mapped(last));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(objects_stay_apart_and_empty_chunks_go_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
