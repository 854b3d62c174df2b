/* What the providers make of private layouts, sound and otherwise; and the latency figures. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "providers/adump.h"
#include "providers/aten_mark.h"
#include "providers/ops.h"
#include "providers/registry.h"
#include "util/mem.h"

#define POINTER 0x7f0000001000
#define FLOAT16 1
#define INT4 29

static void a_string_must_be_as_long_as_it_says(void **state)
{
	struct cxx_string string = { { POINTER, 3 }, POINTER, "add" };

	(void)state;
	assert_string_equal(cxx_string__name(&string), "add");
	string.head.length = POINTER;
	assert_null(cxx_string__name(&string));
	string.old_length = 3;
	assert_string_equal(cxx_string__name(&string), "add");
	string.chars[1] = '\x1b';
	assert_null(cxx_string__name(&string));
	assert_null(cxx_string__name(&(struct cxx_string){ 0 }));

	memset(string.chars, 'x', MAX_NAME_SIZE - 1);
	assert_null(cxx_string__name(&string));
	string.old_length = 1000;
	assert_int_equal(strlen(cxx_string__name(&string)), MAX_NAME_SIZE - 1);
	string.chars[MAX_NAME_SIZE - 1] = 'x';
	assert_null(cxx_string__name(&string));
}

static void a_vector_must_hold_whole_elements(void **state)
{
	static const struct cxx_vector strange[] = {
		{ POINTER, POINTER - 96, POINTER },
		{ POINTER, POINTER + 192, POINTER + 96 },
		{ POINTER, POINTER + 100, POINTER + 192 },
		{ POINTER, POINTER + 96, POINTER + 200 },
		{ POINTER, POINTER + (96ULL << 20), POINTER + (96ULL << 20) },
		{ 0, 96, 96 },
	};
	size_t count = 99;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(strange); i++)
		assert_false(cxx_vector__count(&strange[i], 96, &count));
	assert_int_equal(count, 99);
	assert_true(cxx_vector__count(&(struct cxx_vector){ 0 }, 96, &count));
	assert_int_equal(count, 0);
	assert_true(cxx_vector__count(&(struct cxx_vector){ POINTER, POINTER + 192, POINTER + 384 },
				      96, &count));
	assert_int_equal(count, 2);
}

static void an_atb_tensor_is_sound_or_refused(void **state)
{
	static const struct atb_tensor strange[] = {
		{ .rank = MAX_RANK + 1 },
		{ .dims = { -1 }, .rank = 1 },
		{ .dims = { POINTER, POINTER }, .rank = 2 },
		{ .dtype = 0x1000 },
		{ .size = ~0ULL },
	};
	struct atb_tensor raw = { FLOAT16, 2, { 2, 3, -7 }, 2, POINTER, 0, 12 };
	struct tensor tensor;

	(void)state;
	assert_true(atb_tensor__decode(&raw, &tensor));
	assert_string_equal(tensor.dtype, "float16");
	assert_string_equal(tensor.shape, "[2,3]");
	assert_int_equal(tensor.address, POINTER);
	assert_int_equal(tensor.size, 12);
	raw.dtype = 200;
	assert_true(atb_tensor__decode(&raw, &tensor));
	assert_string_equal(tensor.dtype, "");
	for (size_t i = 0; i < ARRAY_SIZE(strange); i++)
		assert_false(atb_tensor__decode(&strange[i], &tensor));
}

static void an_acl_tensor_has_a_size_only_with_a_type_and_a_shape(void **state)
{
	struct acl_tensor raw = { 1, 0xdeadULL << 32 | INT4, 8, POINTER, { 5 } };
	struct tensor tensor;

	(void)state;
	acl_tensor__decode(&raw, &tensor);
	assert_int_equal(tensor.address, POINTER + 4);
	assert_int_equal(tensor.size, 3);
	raw.rank = 0;
	acl_tensor__decode(&raw, &tensor);
	assert_string_equal(tensor.shape, "[]");
	raw.rank = MAX_RANK + 1;
	acl_tensor__decode(&raw, &tensor);
	assert_false(tensor.has_size);
	assert_string_equal(tensor.shape, "");
	raw = (struct acl_tensor){ 1, 200, 8, POINTER, { 5 } };
	acl_tensor__decode(&raw, &tensor);
	assert_false(tensor.has_size);
	assert_int_equal(tensor.address, POINTER);
}

static void an_adump_tensor_is_sound_or_refused(void **state)
{
	static const int64_t dims[MAX_RANK] = { 2, 3 }, dynamic[MAX_RANK] = { -1, 3 };
	struct adump_tensor raw = { .role = 1, .shape = { POINTER, POINTER + 16, POINTER + 16 } };
	struct tensor tensor;

	(void)state;
	assert_string_equal(adump_tensor__decode(&raw, dims, &tensor)->name, "OUTPUT");
	assert_string_equal(tensor.shape, "[2,3]");
	assert_non_null(adump_tensor__decode(&raw, dynamic, &tensor));
	assert_string_equal(tensor.shape, "");
	raw.shape.end = raw.shape.capacity = POINTER + 8 * (MAX_RANK + 1);
	assert_non_null(adump_tensor__decode(&raw, dims, &tensor));
	assert_string_equal(tensor.shape, "");
	raw.shape.end--;
	assert_null(adump_tensor__decode(&raw, dims, &tensor));
	assert_null(adump_tensor__decode(&(struct adump_tensor){ .role = 3 }, dims, &tensor));
}

static void a_malformed_mark_is_no_operator(void **state)
{
	static const char *const strange[] = {
		"",
		"memscope-aten-",
		"memscope-aten-x: name=a",
		"memscope-aten-b: surname=a",
		"memscope-aten-ac:name=a",
		"memscope-aten-ac:name=a;ptr=-1",
		"memscope-aten-ac:name=a;ptr=99999999999999999999",
	};
	struct aten_mark mark;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(strange); i++)
		assert_false(aten_mark__parse(&mark, strange[i]));
	assert_true(aten_mark__parse(&mark, "leaks-aten-e: {name=aten.add}"));
	assert_string_equal(mark.type->name, "ATEN_END");
	assert_string_equal(mark.name, "aten.add");
	assert_true(aten_mark__parse(&mark, "leaks-ac:ptr=8;is_write=False;is_read=True;name=a"));
	assert_string_equal(mark.type->name, "READ");
	assert_false(mark.tensor.has_size);
}

static void a_marks_shape_is_whole_or_left_out(void **state)
{
	static const char *const shapes[][2] = {
		{ "torch.Size([])", "[]" },
		{ "torch.Size([4, 0])", "[4,0]" },
		{ "[1,2,3,4,5,6,7,8]", "[1,2,3,4,5,6,7,8]" },
		{ "[1,2,3,4,5,6,7,8,9]", "" },
		{ "[s0, 2]", "" },
		{ "[2, 3", "" },
		{ "[2,", "" },
		{ "[", "" },
		{ "", "" },
	};
	struct aten_mark mark;
	char text[128];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		snprintf(text, sizeof(text), "memscope-aten-ac:ptr=8;name=a;shape=%s",
			 shapes[i][0]);
		assert_true(aten_mark__parse(&mark, text));
		assert_string_equal(mark.type->name, "UNKNOWN");
		assert_string_equal(mark.tensor.shape, shapes[i][1]);
	}
}

static void every_read_stays_inside_the_payload(void **state)
{
	struct settings *settings = xcalloc(1, sizeof(*settings));

	(void)state;
	registry__fill_specs(settings);
	for (const struct read_spec *read = settings->reads; read->size; read++) {
		assert_in_range(read->to + read->size, 1, MAX_PAYLOAD);
		assert_in_range(read->from, 0, WORD_PAYLOAD + MAX_PAYLOAD / 8 - 1);
	}
	free(settings);
}

static void percentiles_are_within_a_hundredth(void **state)
{
	struct queues queues = { 0 };

	(void)state;
	for (uint32_t shift = 0; shift <= 54; shift++) {
		const struct stage_key key = { 0, 0, shift };

		for (uint64_t i = 1000; i-- > 0;)
			assert_true(queues__add(&queues, key, "enqueue", i << shift));
		for (unsigned int percent = 1; percent <= 100; percent++) {
			uint64_t exact = (10ULL * percent - 1) << shift;

			assert_in_range(latency__percentile(queues.latencies[shift], percent),
					exact - exact / 100, exact + exact / 100);
		}
	}
	queues__clear(&queues);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_string_must_be_as_long_as_it_says),
		cmocka_unit_test(a_vector_must_hold_whole_elements),
		cmocka_unit_test(an_atb_tensor_is_sound_or_refused),
		cmocka_unit_test(an_acl_tensor_has_a_size_only_with_a_type_and_a_shape),
		cmocka_unit_test(an_adump_tensor_is_sound_or_refused),
		cmocka_unit_test(a_malformed_mark_is_no_operator),
		cmocka_unit_test(a_marks_shape_is_whole_or_left_out),
		cmocka_unit_test(every_read_stays_inside_the_payload),
		cmocka_unit_test(percentiles_are_within_a_hundredth),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
