#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "model/survival.h"
#include "util/clock.h"

#define SIZE 4096ULL
#define STEP_NS NS_PER_MS
#define PERIOD 1000 /* steps */
#define WINDOW 40
#define PERIODS 60
#define STEPS (PERIODS * PERIOD)
#define WEIGHT ((double)PERIOD / WINDOW)
#define KEYSPACE 2

enum site {
	LEAK,
	TEMPORARY,
	QUEUE,
	SITES
};

/* A process of one pool, seen in windows. Addresses are slots, and the last freed is used first. */
struct world {
	struct listener listener;
	struct stream stream;
	struct survival survival;
	struct process process;
	struct pool pool;
	struct holding holding;
	struct origin origins[SITES];
	struct stack stacks[SITES];
	struct block_kind kind;
	uint64_t bytes[SITES], confirmed[SITES]; /* as last told */
	struct table open;			 /* the blocks seen in this window, by address */
	uint64_t spare[STEPS], last_address;
	size_t spare_count;
	bool is_seen, never_reuses;
};

static void on_reading(struct listener *listener, const struct reading *reading)
{
	struct world *world = (struct world *)listener;

	world->bytes[reading->stack - world->stacks] = reading__number(reading, "bytes");
	world->confirmed[reading->stack - world->stacks] =
		reading__number(reading, "confirmed_blocks");
}

static int set_up(void **state)
{
	struct world *world = *state = calloc(1, sizeof(*world));

	srand48(1);
	world->listener.reading = on_reading;
	stream__listen(&world->stream, &world->listener);
	for (size_t i = 0; i < SITES; i++)
		world->origins[i] = (struct origin){ i + 1, &world->process, &world->pool,
						     &world->holding, .stack = &world->stacks[i] };
	world->is_seen = true;
	return 0;
}

static int tear_down(void **state)
{
	struct world *world = *state;

	survival__clear(&world->survival);
	table__clear(&world->open, free);
	free(world);
	return 0;
}

static uint64_t allocate(struct world *world, enum site site)
{
	uint64_t address = world->spare_count && !world->never_reuses ?
				   world->spare[--world->spare_count] :
				   (world->last_address += SIZE);

	if (!world->is_seen)
		return address;
	survival__note_allocation(&world->survival, KEYSPACE, address, world->stream.now_ns);
	*(struct block *)table__make(&world->open, address, sizeof(struct block)) =
		(struct block){ address, .size = SIZE, .start_ns = world->stream.now_ns,
				.kind = &world->kind, .origin = &world->origins[site] };
	return address;
}

static void release(struct world *world, uint64_t address)
{
	struct block *block = table__take(&world->open, address);

	if (!world->never_reuses)
		world->spare[world->spare_count++] = address;
	if (block)
		survival__note_life(&world->survival, block, KEYSPACE, world->stream.now_ns);
	else if (world->is_seen)
		survival__note_old_free(&world->survival, KEYSPACE, address);
	free(block);
}

static void doubt_all(struct world *world)
{
	const struct block *block;
	size_t cursor = 0;

	while ((block = table__next(&world->open, &cursor)))
		survival__add(&world->survival, block, KEYSPACE, block->address);
	table__clear(&world->open, free);
}

/* Each step has a temporary, which is open when a window ends. The other sites allocate once in so
 * many steps, or never if that is 0. The queue's blocks live for ten periods.
 */
static void run(struct world *world, enum site leaker, int leak_every, int queue_every)
{
	uint64_t *queue = calloc(STEPS, sizeof(*queue)), temporary = 0;

	for (int step = 0; step < STEPS; step++) {
		world->stream.now_ns += STEP_NS;
		if (temporary)
			release(world, temporary);
		if (leak_every && step % leak_every == 0)
			allocate(world, leaker);
		if (step >= 10 * PERIOD + 77 && queue[step - 10 * PERIOD - 77])
			release(world, queue[step - 10 * PERIOD - 77]);
		if (queue_every && step % queue_every == 0)
			queue[step] = allocate(world, QUEUE);
		temporary = allocate(world, TEMPORARY);
		if (world->is_seen && step % PERIOD == PERIOD - 1) {
			survival__end_window(&world->survival, 1U << KEYSPACE, WEIGHT);
			doubt_all(world);
			survival__begin_pause(&world->survival, &world->stream);
		}
		world->is_seen = (step + 1) % PERIOD >= PERIOD - WINDOW;
	}
	free(queue);
}

static void assert_near(uint64_t bytes, uint64_t blocks)
{
	assert_in_range(bytes, blocks * SIZE * 8 / 10, blocks * SIZE * 12 / 10);
}

static void
test_a_leak_that_takes_the_addresses_of_temporaries_is_not_put_down_to_them(void **state)
{
	struct world *world = *state;

	world->is_seen = false;
	run(world, LEAK, 13, 0);
	assert_near(world->bytes[LEAK], STEPS / 13);
	assert_int_equal(world->bytes[TEMPORARY], 0);
	assert_int_equal(survival__bytes(&world->survival, &world->holding), world->bytes[LEAK]);
}

static void test_a_leak_among_the_temporaries_of_its_own_stack(void **state)
{
	struct world *world = *state;

	world->is_seen = false;
	run(world, TEMPORARY, 13, 0);
	assert_near(world->bytes[TEMPORARY], STEPS / 13);
}

static void test_blocks_that_outlive_every_window_but_are_freed_do_not_pile_up(void **state)
{
	struct world *world = *state;

	world->is_seen = false;
	run(world, LEAK, 0, 7);
	assert_in_range(world->bytes[QUEUE], 0, SIZE * 10 * PERIOD / 7 * 12 / 10);
}

static void test_nor_where_no_address_is_used_twice(void **state)
{
	struct world *world = *state;

	world->is_seen = false;
	world->never_reuses = true;
	run(world, LEAK, 0, 7);
	assert_in_range(world->bytes[QUEUE], 0, SIZE * 10 * PERIOD / 7 * 12 / 10);
}

static void test_a_leak_beside_such_blocks_keeps_its_rate(void **state)
{
	struct world *world = *state;

	world->is_seen = false;
	world->never_reuses = true;
	run(world, LEAK, 13, 7);
	assert_near(world->bytes[LEAK], STEPS / 13);
	assert_in_range(world->bytes[QUEUE], 0, SIZE * 10 * PERIOD / 7 * 12 / 10);
}

static void test_a_loss_keeps_the_sum_of_more_blocks_than_are_followed(void **state)
{
	struct world *world = *state;

	for (int i = 0; i < 100000; i++)
		allocate(world, LEAK);
	doubt_all(world);
	survival__publish(&world->survival, &world->stream);
	assert_in_range(world->survival.blocks.count, 1000, 8192);
	assert_in_range(world->bytes[LEAK], 95000 * SIZE, 105000 * SIZE);
}

static enum sighting find_the_first(void *context, const struct survivor *survivor)
{
	(void)context;
	return survivor->address == SIZE ? SIGHTING_FOUND : SIGHTING_MISSING;
}

static void test_a_reading_drops_only_what_it_could_have_found(void **state)
{
	struct world *world = *state;

	allocate(world, LEAK);
	allocate(world, LEAK);
	allocate(world, QUEUE);
	doubt_all(world);
	survival__check(&world->survival, find_the_first, NULL);
	survival__publish(&world->survival, &world->stream);
	assert_int_equal(world->bytes[LEAK], SIZE);
	assert_int_equal(world->confirmed[LEAK], 1);
	assert_int_equal(world->bytes[QUEUE], SIZE);
	assert_int_equal(world->confirmed[QUEUE], 0);

	world->bytes[LEAK] = 0;
	survival__restate(&world->survival, &world->stream, &world->listener);
	assert_int_equal(world->bytes[LEAK], SIZE);

	survival__forget(&world->survival, KEYSPACE, SIZE);
	survival__publish(&world->survival, &world->stream);
	assert_int_equal(world->bytes[LEAK], 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(test_a_leak_that_takes_the_addresses_of_temporaries_is_not_put_down_to_them),
		TEST(test_a_leak_among_the_temporaries_of_its_own_stack),
		TEST(test_blocks_that_outlive_every_window_but_are_freed_do_not_pile_up),
		TEST(test_nor_where_no_address_is_used_twice),
		TEST(test_a_leak_beside_such_blocks_keeps_its_rate),
		TEST(test_a_loss_keeps_the_sum_of_more_blocks_than_are_followed),
		TEST(test_a_reading_drops_only_what_it_could_have_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
