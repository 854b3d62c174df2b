#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>

#include <stdbool.h>
#include <stdlib.h>

#include "util/mem.h"
#include "util/table.h"

#define MAX_KEYS 700
#define STEPS 30000

/* The reference: the value of key number i is values[i], and points into cells[i]. */
struct reference {
	void *values[MAX_KEYS];
	char cells[MAX_KEYS][4];
	size_t key_count;
	uint64_t first_key, stride;
};

static uint64_t next_random(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
	return *seed >> 33;
}

static uint64_t key_of(const struct reference *reference, size_t i)
{
	return reference->first_key + i * reference->stride;
}

static void assert_same(const struct table *table, const struct reference *reference)
{
	void **values = table__values(table);
	bool seen[MAX_KEYS] = { false };
	size_t count = 0, cursor = 0;

	for (size_t i = 0; i < reference->key_count; i++) {
		assert_ptr_equal(table__get(table, key_of(reference, i)), reference->values[i]);
		count += reference->values[i] != NULL;
	}
	assert_int_equal(table->count, count);
	for (size_t n = 0; n < count; n++) {
		size_t i = ((uintptr_t)values[n] - (uintptr_t)reference->cells) /
			   sizeof(reference->cells[0]);

		assert_ptr_equal(table__next(table, &cursor), values[n]);
		assert_ptr_equal(values[n], reference->values[i]);
		assert_false(seen[i]);
		seen[i] = true;
	}
	assert_null(table__next(table, &cursor));
	free(values);
}

static void churn(uint64_t seed, struct reference *reference)
{
	struct table table = { 0 };

	for (int step = 0; step < STEPS; step++) {
		/* Filling and draining in turn visits every load factor. */
		unsigned int put_share = step / 3000 % 2 ? 15 : 85;
		size_t i = next_random(&seed) % reference->key_count;
		uint64_t key = key_of(reference, i);
		void *value = NULL;

		if (next_random(&seed) % 100 < put_share)
			value = &reference->cells[i][step % 4];
		assert_ptr_equal(value ? table__put(&table, key, value) : table__take(&table, key),
				 reference->values[i]);
		reference->values[i] = value;
		if (step % 101 == 0)
			assert_same(&table, reference);
	}
	table__clear(&table, NULL);
}

static void agrees_with_an_array(void **state)
{
	static const uint64_t strides[] = { 1, 4096, 2 << 20, 1ULL << 54, UINT64_MAX };
	static const size_t key_counts[] = { 1, 12, 13, 96, MAX_KEYS };
	uint64_t seed = 0;

	(void)state;
	for (size_t s = 0; s < ARRAY_SIZE(strides); s++)
		for (size_t k = 0; k < ARRAY_SIZE(key_counts); k++)
			churn(++seed, &(struct reference){ .key_count = key_counts[k],
							   .first_key = k % 2 ? 1ULL << 44 : 0,
							   .stride = strides[s] });
}

static void a_large_table_stays_lean_and_keeps_every_value(void **state)
{
	const uintptr_t count = 300000;
	struct table table = { 0 };
	uintptr_t sum = 0;
	void **values;

	(void)state;
	for (uintptr_t i = 1; i <= count; i++) {
		assert_null(table__put(&table, i << 12, (void *)i));
		assert_true(i < 50000 || table.capacity * 16 <= 26 * i);
	}
	for (uintptr_t i = 1; i <= count; i++)
		assert_ptr_equal(i % 2 ? table__take(&table, i << 12) : table__get(&table, i << 12),
				 i);
	values = table__take_all(&table);
	for (size_t i = 0; i < count / 2; i++)
		sum += (uintptr_t)values[i];
	assert_int_equal(sum, count / 2 * (count / 2 + 1));
	assert_int_equal(table.count, 0);
	free(values);
}

static void count_call(void *value)
{
	++*(int *)value;
}

static void clear_frees_each_value_once_and_leaves_it_usable(void **state)
{
	struct table table = { 0 };
	int calls[40] = { 0 };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		table__put(&table, i, &calls[i]);
	table__take(&table, 7);
	table__clear(&table, count_call);
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		assert_int_equal(calls[i], i != 7);
	assert_int_equal(table.count, 0);
	assert_null(table__get(&table, 1));
	assert_null(table__take(&table, 1));
	assert_null(table__put(&table, 1, calls));
	table__clear(&table, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_an_array),
		cmocka_unit_test(a_large_table_stays_lean_and_keeps_every_value),
		cmocka_unit_test(clear_frees_each_value_once_and_leaves_it_usable),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
