/* The recorder's rotation and cap, on a clock that the test sets. */
#include <fcntl.h>
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/recorder.h"
#include "sandbox.h"
#include "util/clock.h"

#define CAP (1UL << 20)
#define HOUR_NS (3600 * NS_PER_SECOND)

static struct model *model;
static struct recorder *recorder;
static uint64_t now, noise, restatements;

static void restate(void *context, struct listener *writer)
{
	(void)context;
	(void)writer;
	restatements++;
}

static int set_up(void **state)
{
	static const char *const probes[] = { NULL };
	const struct recorder_options options = {
		".", CAP, { probes, .emit = EMIT_EVENT }, restate, NULL
	};

	now = HOUR_NS;
	restatements = 0;
	model = model__new((struct vocabulary){ 0 });
	if (enter_sandbox(state) || recorder__new(&options, &recorder))
		return -1;
	recorder__update(recorder, model, now, 0);
	return 0;
}

static size_t for_files(const char *pattern, int (*action)(const char *))
{
	glob_t found = { 0 };
	size_t total = 0;

	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		total += action ? (size_t)action(found.gl_pathv[i]) : 1;
	globfree(&found);
	return total;
}

static int tear_down(void **state)
{
	recorder__free(recorder);
	model__free(model);
	return leave_sandbox(state);
}

static int size_of(const char *path)
{
	struct stat status;

	return stat(path, &status) ? 0 : (int)status.st_size;
}

/* Each takes about 150 bytes, and 12 when compressed. */
static void write_events(size_t count)
{
	static const struct type hal = { .name = "HAL" };

	for (size_t i = 0; i < count; i++) {
		struct event event = { EVENT_FREE, .type = &hal,
				       .process = model__process(model, 1) };

		event.address = noise = noise * 6364136223846793005ULL + 1;
		stream__event(&model->stream, &event, true);
	}
}

static void next_part(uint64_t ooms)
{
	recorder__update(recorder, model, now += HOUR_NS, ooms);
}

static void test_the_cap_takes_the_oldest_and_spares_an_oom(void **state)
{
	(void)state;
	close(creat("memscope-notes.jsonl.gz", 0600));
	next_part(0);
	next_part(0);
	recorder__update(recorder, model, now, 1);
	for (int i = 0; i < 200; i++) {
		write_events(500);
		next_part(1);
		assert_in_range(for_files("*", size_of), 1, CAP);
	}
	assert_in_range(for_files("*", size_of), CAP / 2, CAP);
	assert_int_equal(for_files("*-00000[12].oom.jsonl.gz", NULL), 2);
	assert_int_equal(for_files("*-00000?.jsonl.gz", NULL), 0);
	assert_int_equal(for_files("*-000201.jsonl.gz", NULL), 1);
	assert_int_equal(for_files("memscope-notes.jsonl.gz", NULL), 1);
	assert_int_equal(restatements, 203);
	assert_int_equal(recorder__figures(recorder)->gaps, 0);
	assert_int_equal(recorder__figures(recorder)->saves, 1);
}

static void test_a_burst_cannot_pass_the_cap(void **state)
{
	(void)state;
	write_events(100000);
	next_part(0);
	assert_false(recorder__figures(recorder)->is_recording);
	assert_int_equal(recorder__figures(recorder)->gaps, 1);
	assert_in_range(for_files("*", size_of), 0, CAP / 4);

	next_part(0);
	assert_true(recorder__figures(recorder)->is_recording);
	assert_int_equal(for_files("*-000001.jsonl.gz", NULL), 0);
	assert_int_equal(for_files("*-000002.jsonl.gz", NULL), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(test_the_cap_takes_the_oldest_and_spares_an_oom,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(test_a_burst_cannot_pass_the_cap, set_up,
						tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
