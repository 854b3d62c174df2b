/* The tracer's own answer, asked at any moment, is what `report` later says of the saved trace up
 * to that moment. Random processes leak, cache, churn, lose records, exec and exit.
 */
#include "sandbox.h"

#include "analysis/report.h"
#include "model/matcher.h"
#include "providers/ascend_driver.h"
#include "providers/registry.h"
#include "render/views.h"
#include "trace/read/reader.h"
#include "util/clock.h"

#define SEEDS 6
#define CALLS 6000
#define ASKINGS 6
#define PROCESSES 3
#define STACKS 6
#define ADDRESSES 64
#define SAMPLE_BYTES 4096
#define TRACE "trace.jsonl"

struct habits {
	bool loses, samples;
};

struct world {
	struct habits habits;
	uint64_t random, next_address;
	struct model *model;
	struct matcher *matcher[PROCESSES];
	pid_t pids[PROCESSES], last_pid;
	const struct stack *stacks[STACKS];
};

static const struct question question = {
	.at = { true, true, 5 * NS_PER_SECOND }, .mark = "epoch", .has_watch = true, .watch = 0x3000
};

static unsigned int pick(struct world *world, unsigned int limit)
{
	world->random = world->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (world->random >> 33) % limit;
}

static const struct stack *make_stack(struct catalog *catalog, uint32_t number)
{
	const struct frame *frames[] = {
		catalog__frame(catalog, &(struct frame){ "halMemAlloc", "/lib/libascend_hal.so",
							 .offset = 16 }),
		catalog__frame(catalog, &(struct frame){ "serve", "/app/server", "server.c", number,
							 .line = number + 1 }),
		catalog__frame(catalog, &(struct frame){ "load", .file = "/app/a.py", .line = 3,
							 .is_python = true }),
	};
	struct stack *stack = catalog__stack(
		catalog, &(struct stack){ frames, frames + 2, 2, .python_count = number % 2 },
		NULL);

	stack->labels = number % 2 ? "weights" : NULL;
	return stack;
}

static void note(struct world *world, size_t index, bool exited)
{
	static const char *const none[] = { NULL };
	struct stream *stream = &world->model->stream;
	const struct process_note line = {
		exited, stream->now_ns, "worker", "/", "", 1, none, none
	};

	stream__note_process(stream, model__process(world->model, world->pids[index]), &line);
}

static void start_process(struct world *world, size_t index)
{
	world->pids[index] = ++world->last_pid;
	world->matcher[index] = matcher__new(world->model, world->pids[index]);
	note(world, index, false);
}

static void replace_process(struct world *world, size_t index, bool execs)
{
	matcher__close(world->matcher[index], BLOCK_LEFT);
	note(world, index, !execs);
	if (execs) {
		world->matcher[index] = matcher__new(world->model, world->pids[index]);
		return;
	}
	model__end_process(world->model, world->pids[index], false);
	start_process(world, index);
}

static void mark(struct matcher *matcher, const struct type *type, const char *text)
{
	struct ledger *ledger = matcher__ledger(matcher);
	const struct operation op = { .name = text,
				      .tid = 1,
				      .kind = { type, .device = NO_DEVICE } };
	struct attrs attrs = { 0 };
	uint32_t step = 0;

	if (type == TYPE(RANGE_START))
		step = scopes__start(&ledger->scopes, op.tid, 1, text,
				     (uint32_t)ledger__process(ledger)->step);
	if (type == TYPE(RANGE_END))
		step = scopes__end(&ledger->scopes, op.tid, 1);
	attrs__unsigned(&attrs, "range_id", 1);
	if (step)
		attrs__unsigned(&attrs, "step", step);
	ledger__event(ledger, EVENT_MSTX, &op, &op.kind, &attrs);
}

/* Stack 0 leaks. The others reuse a few addresses, and now and then without a free. */
static void call(struct world *world, struct matcher *matcher)
{
	static const struct block_kind kinds[] = {
		{ &hal_type, "device", "CANN@APP", .device = 0, .host_device = NO_DEVICE },
		{ &hal_type, "device", .device = NO_DEVICE, .host_device = NO_DEVICE },
		{ &host_pinned_type, "host", .device = NO_DEVICE, .host_device = NO_DEVICE },
	};
	unsigned int stack = pick(world, STACKS);
	uint64_t address =
		stack ? 0x1000 * (1ULL + pick(world, ADDRESSES)) : world->next_address++ << 24;
	struct operation op = { ACTION_ALLOC,
				ascend_memory_keys.number,
				.tid = 1,
				.name = "call",
				.key = address,
				.address = address,
				.sample_bytes = world->model->sample_bytes,
				.kind = kinds[stack ? address / 0x1000 % ARRAY_SIZE(kinds) : 0] };
	bool is_held = ledger__find(matcher__ledger(matcher), op.keyspace, address);

	if (stack && (is_held ? !world->habits.loses || pick(world, 20) : !pick(world, 50))) {
		op.action = ACTION_FREE;
	} else {
		op.size = op.requested_size = 1024ULL << pick(world, 4);
		op.stack = world->stacks[stack];
		op.in_doubt = world->habits.loses && !pick(world, 200);
	}
	if (stack && !pick(world, 100))
		matcher__fail(matcher, &op, 6);
	else
		matcher__succeed(matcher, &op);
}

static void act(struct world *world)
{
	struct stream *stream = &world->model->stream;
	size_t index = pick(world, PROCESSES);
	struct matcher *matcher = world->matcher[index];
	unsigned int what = pick(world, 3000);

	stream__advance(stream, stream->now_ns + NS_PER_MS * (1 + pick(world, 9)));
	if (what < 2 && index)
		replace_process(world, index, what);
	else if (what < 6 && index && world->habits.loses)
		matcher__lose(matcher, (struct loss){ "ring_full", 2, true,
						      .type = what % 2 ? &hal_type : NULL });
	else if (what < 10 && world->habits.loses)
		matcher__lose(matcher, (struct loss){ "stack_overflow", .count = 3 });
	else if (what < 20)
		mark(matcher, TYPE(MARK), "epoch");
	else if (what < 50)
		mark(matcher, TYPE(RANGE_START), what % 2 ? STEP_RANGE : "prefill");
	else if (what < 90)
		mark(matcher, TYPE(RANGE_END), "Range end from id 1");
	else
		call(world, matcher);
}

static char *answer(struct report *report, const struct stream *stream)
{
	size_t size;
	char *text;
	FILE *out = xmemstream(&text, &size);
	struct view *view = json_view__new(out, stream, 0);

	report__show(report, view);
	view->finish(view);
	fclose(out);
	return text;
}

/* Up to @to_ns, in Unix time. */
static void assert_saved_answer(char *expected, uint64_t to_ns)
{
	const struct inputs inputs = { (char *[]){ (char[]){ TRACE } },
				       1,
				       { .to = { true, false, to_ns } },
				       .vocabulary = registry__vocabulary() };
	struct reader *reader = reader__new(&inputs);
	struct report *report = report__new(reader__stream(reader), &question);
	char *text;
	size_t same = 0;

	assert_int_equal(reader__run(reader), 0);
	text = answer(report, reader__stream(reader));
	while (text[same] && text[same] == expected[same])
		same++;
	same = text[same] == expected[same] ? SIZE_MAX : same > 200 ? same - 200 : 0;
	if (same != SIZE_MAX)
		fail_msg("live:  %.400s\nsaved: %.400s", expected + same, text + same);
	free(text);
	free(expected);
	report__free(report);
	reader__free(reader);
}

/* Returns whether the last answer had a leak in it. */
static bool compare(uint64_t seed, struct habits habits)
{
	static const char *const probes[] = { NULL };
	struct world world = { habits, seed, 1, .model = model__new(registry__vocabulary()) };
	struct stream *stream = &world.model->stream;
	struct report *report = report__new(stream, &question);
	uint64_t times[ASKINGS + 1];
	char *answers[ASKINGS + 1];
	struct output *output;
	struct writer *writer;
	bool has_leak;

	stream->keeps_history = true;
	world.model->sample_bytes = habits.samples ? SAMPLE_BYTES : 0;
	assert_int_equal(output__open(TRACE, &output), 0);
	writer = writer__new(stream, output,
			     &(struct trace_header){ probes, .emit = EMIT_EVENT | EMIT_BLOCK,
						     .sample_bytes = world.model->sample_bytes });
	for (uint32_t i = 0; i < STACKS; i++)
		world.stacks[i] = make_stack(&stream->catalog, i);
	for (size_t i = 0; i < PROCESSES; i++)
		start_process(&world, i);
	for (size_t i = 0; i <= ASKINGS; i++) {
		for (size_t j = 0; i < ASKINGS && j < CALLS / ASKINGS; j++)
			act(&world);
		/* The last time, after the stop. */
		stream__advance(stream,
				stream->now_ns + 1 + (i == ASKINGS ? 3600 * NS_PER_SECOND : 0));
		for (size_t j = 0; i == ASKINGS && j < PROCESSES; j++) {
			matcher__close(world.matcher[j], BLOCK_LIVE);
			model__end_process(world.model, world.pids[j], false);
		}
		times[i] = stream->now_ns + stream->epoch_offset;
		answers[i] = answer(report, stream);
	}
	model__write_summary(world.model, writer);
	writer__flush(writer);
	assert_int_equal(output__close(output), 0);
	/* With no total to bear it out, growth in a sample stays undecided. */
	has_leak = strstr(answers[ASKINGS - 1],
			  habits.samples ? "grew steadily" : "\"verdict\":\"leak\"");
	assert_int_equal(stream->has_doubts, habits.loses);
	assert_int_equal(stream->is_sampled, habits.samples);
	writer__free(writer);
	report__free(report);
	model__free(world.model);
	for (size_t i = 0; i <= ASKINGS; i++)
		assert_saved_answer(answers[i], times[i]);
	return has_leak;
}

static void compare_seeds(struct habits habits)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		assert_true(compare(seed, habits));
}

static void an_exact_trace(void **state)
{
	(void)state;
	compare_seeds((struct habits){ 0 });
}

static void with_loss(void **state)
{
	(void)state;
	compare_seeds((struct habits){ .loses = true });
}

static void with_sampling(void **state)
{
	(void)state;
	compare_seeds((struct habits){ .samples = true });
}

static void with_both(void **state)
{
	(void)state;
	compare_seeds((struct habits){ true, true });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(an_exact_trace),
		sandboxed_test(with_loss),
		sandboxed_test(with_sampling),
		sandboxed_test(with_both),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
