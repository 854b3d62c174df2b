#include "sandbox.h"

#include "render/closing.h"

static struct stream stream;
static char *text;

static struct process *add_process(pid_t pid)
{
	struct process *process = process__new(NULL, pid, 0);

	stream__add_process(&stream, process);
	return process;
}

static void add_block(struct process *process, const char *type, int device, enum block_state state)
{
	static const struct block_kind exact;
	struct holding *holding =
		stream__holding(&stream, process, catalog__type(&stream.catalog, type), device);
	struct block block = { .size = 5,
			       .kind = &exact,
			       .origin = stream__origin(&stream, process, holding, NULL, NULL) };

	stream__open_block(&stream, &block);
	stream__end_block(&stream, &block, state);
}

static void summarise(void)
{
	size_t size;
	FILE *out = xmemstream(&text, &size);

	show_closing_summary(out, &stream,
			     &(struct conclusion){ RESULT_INCONCLUSIVE, .text = "Inconclusive." },
			     1, false);
	fclose(out);
}

static int tear_down(void **state)
{
	(void)state;
	stream__clear(&stream);
	stream = (struct stream){ 0 };
	free(text);
	return 0;
}

/* An mstx domain's name is the type of its pool. */
static void a_pool_name_cannot_steer_the_terminal(void **state)
{
	(void)state;
	add_block(add_process(1), "kv\033[2J", 0, BLOCK_LIVE);
	summarise();
	assert_non_null(strstr(text, "\n0        kv\\x1b[2J                5 B  "));
	assert_non_null(strstr(text, "5 B in 1 block, kv\\x1b[2J on device 0\n"));
}

static void an_unknown_device_is_not_the_host(void **state)
{
	struct process *process = add_process(1);

	(void)state;
	add_block(process, "CUDA", UNKNOWN_DEVICE, BLOCK_LIVE);
	add_block(process, "LIBC", NO_DEVICE, BLOCK_LIVE);
	summarise();
	assert_non_null(strstr(text, "\nunknown  CUDA "));
	assert_non_null(strstr(text, "\nhost     LIBC "));
	assert_non_null(strstr(text, "block, CUDA on an unknown device\n"));
	assert_non_null(strstr(text, "block, LIBC\n"));
}

static void what_exited_workers_left_is_not_live(void **state)
{
	(void)state;
	for (pid_t pid = 1; pid <= 4; pid++) {
		struct process *process = add_process(pid);

		add_block(process, "HAL", 0, pid < 4 ? BLOCK_LEFT : BLOCK_LIVE);
		stream__end_process(&stream, process);
	}
	summarise();
	assert_non_null(
		strstr(text, "LIVE  LIVE BLOCKS         PEAK      UNKNOWN  LEFT AT EXIT\n"));
	assert_non_null(
		strstr(text, " 5 B            1          5 B          0 B          15 B\n"));
	assert_non_null(
		strstr(text, "20 B in 4 blocks, HAL on device 0 (15 B of it left at exit)\n"));
}

static void a_short_stack_is_no_lost_record(void **state)
{
	(void)state;
	stream__loss(&stream, add_process(1), (struct loss){ "stack_overflow", .count = 7 });
	summarise();
	assert_string_equal(text, "Inconclusive.\n\n0 events, 0 lost\n"
				  "Stacks cut short or missing: 7. Their blocks are counted.\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_pool_name_cannot_steer_the_terminal, tear_down),
		cmocka_unit_test_teardown(an_unknown_device_is_not_the_host, tear_down),
		cmocka_unit_test_teardown(what_exited_workers_left_is_not_live, tear_down),
		cmocka_unit_test_teardown(a_short_stack_is_no_lost_record, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
