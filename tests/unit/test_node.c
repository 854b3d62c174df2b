/* What the agent keeps, seen through the metrics that it gives. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/attention.h"
#include "agent/memory_cap.h"
#include "agent/metrics.h"
#include "model/matcher.h"
#include "providers/ascend_driver.h"
#include "providers/cuda_driver.h"
#include "providers/registry.h"
#include "util/clock.h"
#include "util/mem.h"

#define PID 7
#define WHO "{pid=\"7\",comm=\"server\""
#define HAL WHO ",device=\"0\",type=\"HAL\""
#define STACK_COUNT (NODE_MAX_STACKS + 2)

static const struct block_kind hal = { &hal_type, "device", .device = 0 };
static struct model *model;
static struct matcher *matcher;
static struct node node;
static uint64_t last_address;

static void announce(pid_t pid, const char *comm, const char *cgroup, bool exited)
{
	const struct process_note note = { exited, 1, comm, .cgroup = cgroup };

	if (exited)
		matcher__close(matcher, BLOCK_LEFT);
	stream__note_process(&model->stream, model__process(model, pid), &note);
	if (exited) {
		model__end_process(model, pid, false);
		matcher = matcher__new(model, PID);
	}
}

static int set_up(void **state)
{
	(void)state;
	model = model__new(registry__vocabulary());
	matcher = matcher__new(model, PID);
	node = (struct node){ 0 };
	node__follow(&node, &model->stream);
	announce(PID, "server", "/", false);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	matcher__close(matcher, BLOCK_LIVE);
	node__unfollow(&node);
	model__free(model);
	return 0;
}

static uint64_t allocate_in(const char *module, size_t offset, struct block_kind kind,
			    uint64_t size)
{
	struct catalog *catalog = &model->stream.catalog;
	const struct frame *frame =
		catalog__frame(catalog, &(struct frame){ .module = module, .offset = offset });
	const struct stack *stack =
		catalog__stack(catalog, &(struct stack){ &frame, .native_count = 1 }, NULL);

	matcher__succeed(matcher,
			 &(struct operation){ ACTION_ALLOC, .key = ++last_address, .size = size,
					      .kind = kind, .stack = stack });
	return last_address;
}

static uint64_t allocate(size_t offset, uint64_t size)
{
	return allocate_in("/opt/libm.so", offset, hal, size);
}

static void release(uint64_t address)
{
	matcher__succeed(matcher, &(struct operation){ ACTION_FREE, .key = address, .kind = hal });
}

static void send_on(int device, const char *event, const char *type, const char *name,
		    const struct attrs *attrs)
{
	const struct operation op = { .name = name,
				      .kind = { catalog__type(&model->stream.catalog, type),
						.device = device } };

	ledger__event(matcher__ledger(matcher), event_kind__parse(event), &op, &op.kind, attrs);
}

static void send(const char *event, const char *type, const char *name, const struct attrs *attrs)
{
	send_on(0, event, type, name, attrs);
}

static void send_number(const char *event, const char *type, const char *key, uint64_t value)
{
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, key, value);
	send(event, type, "enqueue", &attrs);
}

static size_t occurrences(const char *wanted)
{
	size_t size, count = 0;
	char *text;
	FILE *out = xmemstream(&text, &size);

	node__refresh(&node, &(struct process_stats){ .pid = PID }, 1);
	metrics__write(out, &node, &(struct agent_figures){ 0 });
	fclose(out);
	for (const char *at = text; (at = strstr(at, wanted)); at++)
		count++;
	free(text);
	return count;
}

#define assert_line(line) assert_int_equal(occurrences("\nmemscope_" line "\n"), 1)

static void test_a_loss_erases_nothing(void **state)
{
	(void)state;
	allocate(1, 200);
	allocate(2, 50);
	stream__advance(&model->stream, model->stream.now_ns + 2 * NS_PER_SECOND);
	release(allocate(1, 100));
	assert_line("live_bytes" HAL "} 250");
	assert_int_equal(occurrences("function=\"libm.so+0x1\"} 200\n"), 2);
	matcher__lose(matcher, (struct loss){ "ring_full", 1, .casts_doubt = true });
	assert_line("live_bytes" HAL "} 250");
	assert_line("peak_bytes" HAL "} 350");
	assert_line("unknown_bytes_total" HAL "} 250");
	announce(PID, "server", "/", true);
	assert_int_equal(occurrences("pid="), 0);
}

static void test_an_unknown_device_is_not_the_host(void **state)
{
	(void)state;
	allocate_in("a", 0, (struct block_kind){ &cuda_type, "device", .device = NO_DEVICE }, 5);
	allocate_in("a", 0, (struct block_kind){ &host_pinned_type, "host", .device = NO_DEVICE },
		    5);
	send_on(NO_DEVICE, "MALLOC_FAILED", "CUDA", NULL, &no_attrs);
	assert_line("live_bytes" WHO ",device=\"unknown\",type=\"CUDA\"} 5");
	assert_line("allocation_failures_total" WHO ",device=\"unknown\",type=\"CUDA\"} 1");
	assert_line("live_bytes" WHO ",device=\"host\",type=\"HOST_PINNED\"} 5");
	assert_int_equal(occurrences("\nmemscope_live_bytes"), 2);
}

static void test_stacks_rank_by_recent_growth(void **state)
{
	(void)state;
	allocate(0, 1000000);
	stream__advance(&model->stream, model->stream.now_ns + 1200 * NS_PER_SECOND);
	for (size_t i = 1; i <= 9; i++)
		allocate(i, i);
	assert_int_equal(occurrences("\nmemscope_stack_growth_bytes"), TOP_STACKS);
	assert_int_equal(occurrences("+0x5\"} 5\n"), 2);
	assert_int_equal(occurrences("+0x4\"}"), 0);
	assert_int_equal(occurrences("+0x0\"}"), 0);
}

static void test_one_build_in_two_directories_is_one_series(void **state)
{
	(void)state;

	allocate(0, 1);
	allocate_in("/elsewhere/libm.so", 0, hal, 2);
	assert_int_equal(occurrences("+0x0\"} 3\n"), 2);
}

static void test_bounds_are_counted(void **state)
{
	(void)state;
	for (size_t i = 0; i < STACK_COUNT; i++)
		allocate(i, 10);
	release(last_address);
	assert_line("agent_shed_total{what=\"stack\"} 2");
	assert_line("live_bytes" HAL "} 40970");
	for (int i = 0; i < NODE_MAX_POOLS + 2; i++) {
		char *type = xasprintf("domain %d", i);

		send_number("MALLOC_FAILED", type, "size", 1);
		free(type);
	}
	assert_int_equal(occurrences("\nmemscope_live_bytes"), NODE_MAX_POOLS);
	assert_line("agent_shed_total{what=\"series\"} 3");
}

static void test_an_empty_stack_gives_up_its_place(void **state)
{
	(void)state;
	for (size_t i = 0; i < STACK_COUNT; i++)
		release(allocate(i, 10));
	allocate(0xbeef, 77);
	assert_line("agent_shed_total{what=\"stack\"} 0");
	assert_int_equal(occurrences("function=\"libm.so+0xbeef\"} 77\n"), 2);
}

static void tell(enum reading_kind kind, const char *path, uint64_t bytes)
{
	struct attrs attrs = { 0 };

	attrs__text(&attrs, "path", path);
	attrs__unsigned(&attrs, "bytes", bytes);
	stream__reading(&model->stream, (struct reading){ kind, model__process(model, PID),
							  path ? TYPE(PYTHON) : NULL, NO_DEVICE,
							  .attrs = attrs__list(&attrs) });
}

static void test_small_holders_are_one_series(void **state)
{
	(void)state;
	for (int i = 1; i <= TOP_HOLDERS + 2; i++)
		tell(READING_HOLDER, (char[]){ 'm', '.', (char)('a' + i), '\0' }, 10 * (uint64_t)i);
	tell(READING_HOLDER, "<other>", 1000);
	assert_int_equal(occurrences("\nmemscope_retained_bytes"), 0);
	tell(READING_INSPECTION, NULL, 0);
	assert_int_equal(occurrences("\nmemscope_retained_bytes"), TOP_HOLDERS);
	assert_line("retained_bytes" WHO ",device=\"host\",type=\"PYTHON\",held_by=\"m.e\"} 40");
	assert_line("retained_bytes" WHO
		    ",device=\"host\",type=\"PYTHON\",held_by=\"<other>\"} 1060");
}

static enum attention attention_at(uint64_t second, uint64_t resident_mib)
{
	tell(READING_TOTAL, NULL, resident_mib << 20);
	return attention__update(&node, table__get(&node.processes, PID), second * NS_PER_SECOND);
}

static void test_attention_goes_to_a_new_high(void **state)
{
	(void)state;
	assert_int_equal(attention_at(1, 100), ATTENTION_NEW);
	assert_int_equal(attention_at(100, 100), ATTENTION_QUIET);
	assert_int_equal(attention_at(101, 200), ATTENTION_GROWING);
	assert_line("resident_bytes" WHO "} 209715200");
	assert_line("attention" WHO "} 1");
	/* A swing of load is no growth, however long it goes on. */
	for (uint64_t second = 200; second < 2000; second += 50)
		assert_int_equal(attention_at(second, second % 100 ? 200 : 100), ATTENTION_QUIET);
	/* An old peak is forgotten. */
	for (uint64_t second = 2000; second < 3000; second += 50)
		assert_int_equal(attention_at(second, 100), ATTENTION_QUIET);
	assert_int_equal(attention_at(3000, 101), ATTENTION_GROWING);
}

static void test_only_leaks_with_holders_explain_growth(void **state)
{
	struct suspect suspects[] = { { VERDICT_LEAK, true, .held_by = "m.kept" },
				      { VERDICT_CACHE, .is_growing = false } };
	const struct conclusion conclusion = { .suspects = suspects, .count = 2 };

	(void)state;
	assert_int_equal(attention__for(&conclusion), ATTENTION_EXPLAINED);
	suspects[1] = (struct suspect){ VERDICT_UNDECIDED, true, .held_by = "m.other" };
	assert_int_equal(attention__for(&conclusion), ATTENTION_GROWING);
	suspects[1] = (struct suspect){ VERDICT_LEAK, .is_growing = true };
	assert_int_equal(attention__for(&conclusion), ATTENTION_GROWING);
	suspects[0].is_growing = suspects[1].is_growing = false;
	assert_int_equal(attention__for(&conclusion), ATTENTION_QUIET);
}

static void test_ooms_outlast_the_process(void **state)
{
	(void)state;
	send_number("OOM_DETAIL", "OOM_TRIGGER", "suppressed", 0);
	send_number("OOM_DETAIL", "OOM_TOP_ALLOC", "size", 5);
	send_number("OOM_DETAIL", "OOM_TRIGGER", "suppressed", 3);
	assert_line("ooms_total" WHO "} 5");
	announce(PID, "server", "/", true);
	assert_line("node_ooms_total 5");
	send_number("OOM_DETAIL", "OOM_TRIGGER", "suppressed", 0);
	assert_line("node_ooms_total 6");
}

static void test_queue_latency(void **state)
{
	(void)state;
	send_number("QUEUE", "START", "queue", 1);
	send_number("QUEUE", "END", "queue", 1);
	send_number("QUEUE", "END", "duration_ns", 10000);
	send_number("QUEUE", "END", "duration_ns", 10001);
	send_number("QUEUE", "END", "duration_ns", 2000000000);
	assert_line("queue_latency_seconds_bucket" WHO ",stage=\"enqueue\",le=\"1e-05\"} 1");
	assert_line("queue_latency_seconds_bucket" WHO ",stage=\"enqueue\",le=\"1\"} 2");
	assert_line("queue_latency_seconds_bucket" WHO ",stage=\"enqueue\",le=\"+Inf\"} 3");
	assert_line("queue_latency_seconds_sum" WHO ",stage=\"enqueue\"} 2.000020001");
}

static void test_an_unread_figure_ends_its_series(void **state)
{
	struct attrs attrs = { 0 };

	(void)state;
	attrs__signed(&attrs, "unexplained", -5);
	send("SNAPSHOT", "SNAPSHOT", "interval", &attrs);
	assert_line("unexplained_bytes" WHO ",device=\"0\"} -5");
	attrs.items[0].type = ATTR_NULL;
	send("SNAPSHOT", "SNAPSHOT", "interval", &attrs);
	assert_int_equal(occurrences("\nmemscope_unexplained_bytes"), 0);
}

static void test_a_pool_says_whose_count_it_gives(void **state)
{
	struct attrs attrs = { 0 };

	(void)state;
	attrs__text(&attrs, "basis", "trace");
	attrs__text(&attrs, "pool", "HAL");
	attrs__unsigned(&attrs, "allocated", 1);
	attrs__unsigned(&attrs, "reserved", 9);
	send("SNAPSHOT", "SNAPSHOT", "interval", &attrs);
	assert_line("pool_allocated_bytes" HAL ",basis=\"trace\"} 1");
	attrs.items[0].as_text = "allocator";
	send("SNAPSHOT", "SNAPSHOT", "interval", &attrs);
	assert_line("pool_allocated_bytes" HAL ",basis=\"allocator\"} 1");
	assert_line("pool_reserved_bytes" HAL ",basis=\"allocator\"} 9");

	send_on(NO_DEVICE, "SNAPSHOT", "SNAPSHOT", "interval", &no_attrs);
	assert_int_equal(occurrences("\nmemscope_pool_"), 0);
	assert_line("live_bytes" HAL "} 0");
}

static void test_names_stay_text(void **state)
{
	(void)state;
	announce(PID, "a\"}\\\n\xff", "/kubepods/pod0123456789abcdef0123456789abcdef/x", false);
	assert_line("ooms_total{pid=\"7\",comm=\"a\\\"}\\\\\\\\x0a\\\\xff\","
		    "pod_uid=\"0123456789abcdef0123456789abcdef\"} 0");
}

static void test_what_the_cap_sheds(void **state)
{
	(void)state;
	announce(PID + 1, "idle", "/", false);
	allocate(0, 1);
	assert_int_equal(memory_cap__choose(&node, 1024, true), PID);
	assert_int_equal(memory_cap__choose(&node, 1 << 20, true), 0);
	assert_int_equal(memory_cap__choose(&node, 1 << 20, false), PID);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_a_loss_erases_nothing),
		TEST(test_an_unknown_device_is_not_the_host),
		TEST(test_stacks_rank_by_recent_growth),
		TEST(test_one_build_in_two_directories_is_one_series),
		TEST(test_bounds_are_counted),
		TEST(test_an_empty_stack_gives_up_its_place),
		TEST(test_small_holders_are_one_series),
		TEST(test_attention_goes_to_a_new_high),
		TEST(test_only_leaks_with_holders_explain_growth),
		TEST(test_ooms_outlast_the_process),
		TEST(test_queue_latency),
		TEST(test_an_unread_figure_ends_its_series),
		TEST(test_a_pool_says_whose_count_it_gives),
		TEST(test_names_stay_text),
		TEST(test_what_the_cap_sheds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
