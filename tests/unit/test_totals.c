#include "sandbox.h"

#include "analysis/totals.h"
#include "util/clock.h"

static struct stream stream;
static struct totals *totals;
static struct process *process;

static void begin(uint64_t window_s)
{
	totals = totals__new(&stream, window_s * NS_PER_SECOND);
	process = process__new(NULL, 7, 0);
	stream__add_process(&stream, process);
}

static int tear_down(void **state)
{
	(void)state;
	totals__free(totals);
	stream__clear(&stream);
	stream = (struct stream){ 0 };
	return 0;
}

/* A part, or without @name the total. */
static void tell(uint64_t second, const char *name, uint64_t bytes)
{
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "name", name);
	attrs__unsigned(&attrs, "bytes", bytes);
	stream__advance(&stream, second * NS_PER_SECOND);
	stream__reading(&stream,
			(struct reading){ name ? READING_PART : READING_TOTAL, process,
					  .device = NO_DEVICE, .attrs = attrs__list(&attrs) });
}

static void snapshot(int device, const char *key, uint64_t bytes)
{
	struct attrs attrs = { 0 };
	struct event event = { EVENT_SNAPSHOT, .type = TYPE(SNAPSHOT), .process = process,
			       .device = device };

	attrs__unsigned(&attrs, key, bytes);
	event.attrs = attrs__list(&attrs);
	stream__event(&stream, &event, true);
}

static void assert_growth(int device, int64_t change, int64_t explained)
{
	const struct total *total = totals__of(totals, process, device);

	assert_int_equal(course__change(&total->course), change);
	assert_int_equal(total__explained(total), explained);
}

static void neither_a_remainder_nor_what_came_after_the_parts_is_explained(void **state)
{
	(void)state;
	begin(0);
	tell(1, PART_HEAP, 100);
	tell(1, NULL, 100);
	tell(2, PART_HEAP, 130);
	tell(2, PART_MAPPINGS, 20);
	tell(2, PART_UNEXPLAINED, 40);
	tell(2, NULL, 190);
	assert_growth(NO_DEVICE, 90, 50);
	tell(3, NULL, 200);
	assert_growth(NO_DEVICE, 100, 50);
	tell(4, PART_MAPPINGS, 20);
	tell(4, NULL, 20);
	assert_growth(NO_DEVICE, -80, -80);
	assert_int_equal(total__part_change(totals__of(totals, process, NO_DEVICE), PART_HEAP),
			 -100);
}

static void a_late_first_inspection_is_the_start_once_the_parts_cover_as_long(void **state)
{
	(void)state;
	begin(0);
	tell(1, NULL, 100);
	tell(60, PART_HEAP, 500);
	tell(60, NULL, 500);
	assert_growth(NO_DEVICE, 400, 0);
	tell(120, PART_HEAP, 900);
	tell(120, NULL, 900);
	assert_growth(NO_DEVICE, 400, 400);
}

static void growth_before_the_first_inspection_is_not_hidden(void **state)
{
	(void)state;
	begin(0);
	tell(1, NULL, 100 << 20);
	for (int time = 5; time <= 30; time += 5) {
		tell(time, PART_HEAP, 110 << 20);
		tell(time, NULL, 110 << 20);
	}
	assert_growth(NO_DEVICE, 10 << 20, 0);
}

static void a_total_that_was_read_after_the_stop_has_its_true_time(void **state)
{
	struct attrs attrs = { 0 };

	(void)state;
	begin(0);
	tell(1, NULL, 100);
	attrs__unsigned(&attrs, "bytes", 200);
	attrs__unsigned(&attrs, "late_ns", 5);
	stream__reading(&stream, (struct reading){ READING_TOTAL, process, .device = NO_DEVICE,
						   .attrs = attrs__list(&attrs) });
	assert_int_equal(course__duration_ns(&totals__of(totals, process, NO_DEVICE)->course), 5);
}

static void snapshots_give_the_change_until_there_are_readings(void **state)
{
	(void)state;
	begin(0);
	snapshot(NO_DEVICE, "rss", 10);
	snapshot(3, "driver_total", 1000);
	snapshot(NO_DEVICE, "rss", 25);
	snapshot(3, "driver_total", 1500);
	assert_growth(NO_DEVICE, 15, 0);
	assert_growth(3, 500, 0);
	tell(1, NULL, 7);
	snapshot(NO_DEVICE, "rss", 99);
	assert_growth(NO_DEVICE, 0, 0);
}

static void a_long_course_keeps_its_ends_and_is_thinned_evenly(void **state)
{
	const struct course *course;

	(void)state;
	begin(0);
	for (uint64_t second = 1; second <= 10000; second++)
		tell(second, NULL, second);
	assert_growth(NO_DEVICE, 9999, 0);
	course = &totals__of(totals, process, NO_DEVICE)->course;
	for (size_t i = 1; i < course->count; i++)
		assert_in_range(course->points[i].bytes - course->points[i - 1].bytes, 1,
				3 * 10000 / COURSE_POINTS);
}

static void a_window_forgets_old_growth_and_ended_processes(void **state)
{
	size_t count;

	(void)state;
	begin(100);
	for (uint64_t second = 1; second <= 1000; second++)
		tell(second, NULL, second);
	assert_in_range(course__change(&totals__of(totals, process, NO_DEVICE)->course), 100, 110);
	stream__end_process(&stream, process);
	totals__all(totals, &count);
	assert_int_equal(count, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(
			neither_a_remainder_nor_what_came_after_the_parts_is_explained, tear_down),
		cmocka_unit_test_teardown(
			a_late_first_inspection_is_the_start_once_the_parts_cover_as_long,
			tear_down),
		cmocka_unit_test_teardown(growth_before_the_first_inspection_is_not_hidden,
					  tear_down),
		cmocka_unit_test_teardown(a_total_that_was_read_after_the_stop_has_its_true_time,
					  tear_down),
		cmocka_unit_test_teardown(snapshots_give_the_change_until_there_are_readings,
					  tear_down),
		cmocka_unit_test_teardown(a_long_course_keeps_its_ends_and_is_thinned_evenly,
					  tear_down),
		cmocka_unit_test_teardown(a_window_forgets_old_growth_and_ended_processes,
					  tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
