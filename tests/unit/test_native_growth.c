#include "sandbox.h"

#include "capture/native_growth.h"
#include "model/model.h"
#include "providers/registry.h"
#include "trace/parts.h"
#include "util/clock.h"

#define PID 42
#define MEGA (1UL << 20)
#define HEAP provider_bit(&libc_provider)
#define MAPS provider_bit(&libc_maps_provider)

static struct model *model;
static struct native_growth *growth;

static int begin(void **state)
{
	(void)state;
	model = model__new(registry__vocabulary());
	growth = native_growth__new(&model->stream);
	return 0;
}

static int end(void **state)
{
	(void)state;
	native_growth__free(growth);
	model__free(model);
	return 0;
}

static void tell(enum reading_kind kind, const char *name, uint64_t bytes)
{
	struct attrs attrs = { 0 };

	if (name)
		attrs__text(&attrs, "name", name);
	attrs__unsigned(&attrs, "bytes", bytes);
	stream__reading(&model->stream,
			(struct reading){ kind, model__process(model, PID), .device = NO_DEVICE,
					  .attrs = attrs__list(&attrs) });
}

/* What the process gets after a look, some seconds later. With no @part, that reads the total. */
static provider_mask after(int seconds, const char *part, uint64_t bytes, uint64_t tensors)
{
	stream__advance(&model->stream, model->stream.now_ns + seconds * NS_PER_SECOND);
	if (part) {
		tell(READING_PART, part, bytes);
		tell(READING_PART, PART_TENSORS, tensors);
	}
	tell(READING_TOTAL, NULL, bytes + tensors);
	return native_growth__providers(growth, PID);
}

static void probes_come_with_the_second_rise_and_go_after_the_last(void **state)
{
	(void)state;
	assert_int_equal(after(2, PART_HEAP, 10 * MEGA, 0), 0);
	assert_int_equal(after(2, PART_HEAP, 11 * MEGA, 0), 0);
	assert_int_equal(after(2, PART_HEAP, 12 * MEGA, 0), HEAP);
	assert_int_equal(after(100, PART_HEAP, 12 * MEGA, 0), HEAP);
	assert_int_equal(after(100, PART_HEAP, 12 * MEGA, 0), 0);
}

static void rising_totals_stand_for_one_rise(void **state)
{
	(void)state;
	assert_int_equal(after(1, PART_MAPPINGS, 10 * MEGA, 0), 0);
	assert_int_equal(after(1, NULL, 11 * MEGA, 0), 0);
	assert_int_equal(after(1, NULL, 12 * MEGA, 0), 0);
	assert_int_equal(after(1, PART_MAPPINGS, 13 * MEGA, 0), MAPS);
}

static void one_load_and_a_heap_that_swings_get_none(void **state)
{
	(void)state;
	assert_int_equal(after(2, PART_HEAP, 10 * MEGA, 0), 0);
	for (int i = 0; i < 1000; i++)
		assert_int_equal(after(2, PART_HEAP, (i % 3 ? 50 : 90) * MEGA, 0), 0);
}

static void nor_does_a_trace_of_growing_tensors(void **state)
{
	(void)state;
	for (uint64_t i = 0; i < 1000; i++)
		assert_int_equal(after(2, PART_HEAP, i * MEGA / 2, i * 20 * MEGA), 0);
}

static void a_slow_leak_far_below_an_old_peak_keeps_them(void **state)
{
	(void)state;
	after(2, PART_ALLOCATOR, 5000 * MEGA, 0);
	for (uint64_t minute = 0; minute < 600; minute++) {
		provider_mask got = after(60, PART_ALLOCATOR, 100 * MEGA + minute * 60000, 0);

		if (minute >= 30)
			assert_int_equal(got, HEAP | MAPS);
	}
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)
	const struct CMUnitTest tests[] = {
		TEST(probes_come_with_the_second_rise_and_go_after_the_last),
		TEST(rising_totals_stand_for_one_rise),
		TEST(one_load_and_a_heap_that_swings_get_none),
		TEST(nor_does_a_trace_of_growing_tensors),
		TEST(a_slow_leak_far_below_an_old_peak_keeps_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
