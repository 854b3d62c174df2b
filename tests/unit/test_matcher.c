/* A simulated allocator is the reference: it knows which blocks are really freed. Its threads are
 * interleaved at every point where real ones can be, and its ring drops records as BPF's does.
 */
#include "sandbox.h"

#include "model/matcher.h"

#define SEEDS 300
#define STEPS 4000
#define THREADS 4
#define ADDRESSES 5 /* few, so that most allocations reuse one */
#define BUSY 13

struct truth {
	uint64_t address;
	unsigned int references;
	unsigned int idle; /* those that the program holds and no call is releasing */
	uint32_t losses;   /* in the record of its allocation */
	bool delivered;
	unsigned int lines;
	enum block_state state;
};

enum phase {
	IDLE,
	ANNOUNCE,
	TAKE_EFFECT,
	RETURN,
	REPORT
};

struct thread {
	enum phase phase;
	struct operation op;
	struct truth *block;
	uint32_t losses; /* read before the record takes its place, so it may be stale */
	bool fails, unannounced;
};

/* A block's size is its index, which tells whose line the listener has been given. */
struct world {
	struct listener listener;
	struct model *model;
	struct matcher *matcher;
	uint64_t random;
	unsigned int drop_one_in; /* 0 for never */
	uint32_t losses, losses_seen;
	struct thread threads[THREADS];
	struct truth blocks[STEPS + 1], *occupant[ADDRESSES];
	size_t count;
	uint64_t used, peak, failures, failure_events, early_reuses;
};

static const struct type memory = { .name = "HAL" };
static struct world world;

static unsigned int pick(unsigned int limit)
{
	world.random = world.random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (world.random >> 33) % limit;
}

static void take_event(struct listener *listener, const struct event *event)
{
	(void)listener;
	world.failure_events += event->kind == EVENT_FREE_FAILED;
	if (attr_list__number(&event->attrs, "used", &world.used) && world.used > world.peak)
		world.peak = world.used;
}

static void take_block(struct listener *listener, const struct block *block, enum block_state state,
		       uint64_t end_ns)
{
	struct truth *truth = &world.blocks[block->size];

	(void)listener, (void)end_ns;
	assert_int_equal(block->address, truth->address);
	if (state != BLOCK_UNKNOWN)
		assert_int_equal(state, truth->references ? BLOCK_LIVE : BLOCK_FREED);
	truth->state = state;
	truth->lines++;
}

static void take_loss(struct listener *listener, const struct loss *loss)
{
	(void)listener;
	world.used = loss->casts_doubt ? 0 : world.used;
}

static void begin_world(uint64_t seed, unsigned int drop_one_in)
{
	memset(&world, 0, sizeof(world));
	world.listener = (struct listener){ .event = take_event,
					    .block_closed = take_block,
					    .loss = take_loss };
	world.random = seed;
	world.drop_one_in = drop_one_in;
	world.model = model__new((struct vocabulary){ 0 });
	stream__listen(&world.model->stream, &world.listener);
	world.matcher = matcher__new(world.model, 1);
}

static const struct sums *sums(void)
{
	return &stream__pool(&world.model->stream, &memory, 0)->sums;
}

static struct truth *add_block(uint64_t address)
{
	world.blocks[++world.count] = (struct truth){ .address = address, .references = 1 };
	return &world.blocks[world.count];
}

static struct operation call(enum action action, const struct truth *block, pid_t tid)
{
	return (struct operation){
		.action = action,
		.announced = action == ACTION_FREE,
		.tid = tid,
		.name = "call",
		.key = block->address,
		.address = block->address,
		.size = action == ACTION_ALLOC ? (uint64_t)(block - world.blocks) : 0,
		.kind = { .type = &memory, .space = "device", .host_device = NO_DEVICE },
	};
}

static void account_losses(uint32_t losses)
{
	const struct loss loss = { .cause = "ring_full",
				   .count = losses - world.losses_seen,
				   .casts_doubt = true };

	if (losses <= world.losses_seen)
		return;
	world.losses_seen = losses;
	matcher__lose(world.matcher, loss);
}

/* Returns false if the ring has no room for the thread's record. */
static bool deliver(struct thread *thread)
{
	if (world.drop_one_in && !pick(world.drop_one_in))
		return false;
	account_losses(thread->losses);
	thread->op.in_doubt = thread->losses != world.losses_seen;
	return true;
}

static bool is_being_freed(uint64_t address)
{
	for (const struct thread *at = world.threads; at < world.threads + THREADS; at++)
		if (at->phase != IDLE && at->op.action == ACTION_FREE && at->op.address == address)
			return true;
	return false;
}

static void start_call(struct thread *thread)
{
	unsigned int slot = pick(ADDRESSES);
	struct truth *block = world.occupant[slot];
	enum action action = pick(4) ? ACTION_FREE : ACTION_RETAIN;

	if (!block || !block->references) {
		block = world.occupant[slot] = add_block(0x1000 * (slot + 1));
		world.early_reuses += is_being_freed(block->address);
		action = ACTION_ALLOC;
	} else if (block->idle) {
		block->idle--;
	} else {
		return;
	}
	block->references += action == ACTION_RETAIN;
	*thread = (struct thread){
		.phase = action == ACTION_FREE ? ANNOUNCE : RETURN,
		.op = call(action, block, (pid_t)(thread - world.threads + 1)),
		.block = block,
		.losses = world.losses,
		.fails = action == ACTION_FREE && !pick(5),
	};
}

static void report(struct thread *thread)
{
	struct truth *block = thread->block;
	enum action action = thread->op.action;

	if (thread->unannounced || !deliver(thread)) {
		world.losses++;
	} else if (thread->fails) {
		world.failures++;
		matcher__fail(world.matcher, &thread->op, BUSY);
	} else {
		matcher__succeed(world.matcher, &thread->op);
		block->delivered |= action == ACTION_ALLOC;
	}
	if (action == ACTION_ALLOC)
		block->losses = thread->losses;
	block->idle += action == ACTION_RETAIN ? 2 : action == ACTION_ALLOC || thread->fails;
}

static void step(struct thread *thread)
{
	switch (thread->phase) {
	case IDLE:
		start_call(thread);
		return;
	case ANNOUNCE:
		thread->unannounced = !deliver(thread);
		if (!thread->unannounced)
			matcher__begin(world.matcher, &thread->op);
		break;
	case TAKE_EFFECT:
		thread->block->references -= !thread->fails;
		break;
	case RETURN:
		thread->losses = world.losses;
		break;
	case REPORT:
		report(thread);
		break;
	}
	thread->phase = thread->phase == REPORT ? IDLE : thread->phase + 1;
}

static void simulate(uint64_t seed, unsigned int drop_one_in)
{
	uint64_t live_bytes = 0;

	begin_world(seed, drop_one_in);
	for (int i = 0; i < STEPS; i++)
		step(&world.threads[pick(THREADS)]);
	for (int i = 0; i < THREADS; i++)
		while (world.threads[i].phase != IDLE)
			step(&world.threads[i]);
	account_losses(world.losses);
	matcher__close(world.matcher, BLOCK_LIVE);

	for (size_t size = 1; size <= world.count; size++) {
		const struct truth *block = &world.blocks[size];

		assert_int_equal(block->lines, block->delivered);
		if (block->losses == world.losses)
			assert_int_not_equal(block->state, BLOCK_UNKNOWN);
		live_bytes += block->state == BLOCK_LIVE ? size : 0;
	}
	assert_int_equal(world.used, live_bytes);
	assert_int_equal(sums()->kept.bytes, live_bytes);
	assert_int_equal(sums()->peak.bytes, world.peak);
	assert_int_equal(world.failure_events, world.failures);
	assert_true(world.early_reuses && world.failures);
}

static void is_exact_without_loss(void **state)
{
	(void)state;
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		simulate(seed, 0);
		assert_int_equal(world.model->stream.lost, 0);
		model__free(world.model);
	}
}

static void a_lost_free_is_never_live(void **state)
{
	static const unsigned int rates[] = { 3, 20, 200 };
	uint64_t unknown = 0;

	(void)state;
	for (uint64_t seed = 1; seed <= ARRAY_SIZE(rates) * SEEDS; seed++) {
		simulate(seed, rates[seed % ARRAY_SIZE(rates)]);
		assert_true(world.model->stream.lost >= world.losses);
		unknown += sums()->unknown.samples;
		model__free(world.model);
	}
	assert_true(unknown);
}

static void succeed(struct operation op)
{
	if (op.announced)
		matcher__begin(world.matcher, &op);
	matcher__succeed(world.matcher, &op);
}

static struct truth *allocate(uint64_t address)
{
	struct truth *block = add_block(address);

	succeed(call(ACTION_ALLOC, block, 1));
	return block;
}

static void end_world(uint64_t lost)
{
	matcher__close(world.matcher, BLOCK_LIVE);
	assert_int_equal(world.model->stream.lost, lost);
	model__free(world.model);
}

static void a_mapping_keeps_a_released_handle(void **state)
{
	struct operation map, unmap;
	struct truth *block;

	(void)state;
	begin_world(0, 0);
	block = allocate(0x1000);
	map = call(ACTION_MAP, block, 1);
	unmap = call(ACTION_UNMAP, block, 1);
	map.address = unmap.address = unmap.key = 0x7000;
	succeed(map);
	succeed(call(ACTION_FREE, block, 1));
	assert_int_equal(block->lines, 0);
	block->references = 0;
	succeed(unmap);
	assert_int_equal(block->lines, 1);
	assert_int_equal(block->state, BLOCK_FREED);
	end_world(0);
}

static void a_free_that_never_returns_leaves_doubt(void **state)
{
	struct operation op;
	struct truth *block;

	(void)state;
	begin_world(0, 0);
	block = allocate(0x1000);
	op = call(ACTION_FREE, block, 1);
	matcher__begin(world.matcher, &op);
	end_world(0);
	assert_int_equal(block->state, BLOCK_UNKNOWN);
}

static void an_unexplained_reuse_is_a_loss(void **state)
{
	struct truth *first, *second;

	(void)state;
	begin_world(0, 0);
	first = allocate(0x1000);
	second = allocate(0x1000);
	end_world(1);
	assert_int_equal(first->state, BLOCK_UNKNOWN);
	assert_int_equal(second->state, BLOCK_LIVE);
}

static void time_never_runs_backwards(void **state)
{
	(void)state;
	begin_world(0, 0);
	stream__advance(&world.model->stream, UINT64_MAX);
	stream__advance(&world.model->stream, UINT64_MAX - 1);
	assert_int_equal(world.model->stream.now_ns, UINT64_MAX);
	end_world(0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(is_exact_without_loss),
		cmocka_unit_test(a_lost_free_is_never_live),
		cmocka_unit_test(a_mapping_keeps_a_released_handle),
		cmocka_unit_test(a_free_that_never_returns_leaves_doubt),
		cmocka_unit_test(an_unexplained_reuse_is_a_loss),
		cmocka_unit_test(time_never_runs_backwards),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
