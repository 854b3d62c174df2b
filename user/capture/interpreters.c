#include "capture/interpreters.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "capture/python_probes.h"
#include "capture/stack_reader.h"
#include "capture/warnings.h"
#include "model/spans.h"
#include "python/python_stacks.h"
#include "util/clock.h"
#include "util/mem.h"

struct python {
	struct module *module; /* NULL once stopped */
	uint64_t bias;
	pid_t tid; /* that the links hang on */
	struct links links, call_links;
	struct spans spans;
	bool is_waiting;     /* for a writer to leave the file */
	uint32_t spans_lost; /* as many as are on the books */
};

static volatile struct python_state *state_of(const struct space *space)
{
	return &space->context->programs.pythons[space->id % MAX_SPACES];
}

/* Unlike BPF, this can bring in a page. The count of deaths rises before an object's memory is
 * freed, so if it still stands after the read, the bytes were that object's.
 */
static bool read_late(void *context, const struct python_code_record *code, uint64_t address,
		      void *buffer, size_t size)
{
	const struct space *space = context;
	const volatile __u64 *generations = space->context->programs.code_generations;

	return !proc__read_memory(space->tid, address, buffer, size) &&
	       generations[code_generation_index(code->address)] == code->generation &&
	       state_of(space)->space == space->id && !space->state->links_dead &&
	       !space->state->execed && !space->state->exited;
}

/* A server's workers share one interpreter, and one line says it for all. */
static void warn_once(struct space *space, const char *problem)
{
	const char *path = module__path(space->python->module);
	bool is_new;

	intern__bytes(&space->context->warned_pythons, path, strlen(path), 0, &is_new);
	if (is_new)
		context__warn(
			space->context, space->pid,
			"pid %d: no Python stacks, because %s %s; native stacks are not affected",
			space->pid, path, problem);
}

static void watch_calls(struct space *space, const struct interpreter *interpreter)
{
	struct python *python = space->python;
	int err =
		python_probes__watch_calls(space, python->module, interpreter, &python->call_links);

	if (!err)
		return;
	/* Calls without their returns would pair up wrongly. */
	links__close(&python->call_links);
	if (err != -ESRCH && !links__may_retry(err))
		context__warn(space->context, space->pid, "pid %d: no python_trace (%s); %s",
			      space->pid, strerror(-err),
			      err == -EMFILE ? "raise `ulimit -n`" : "check the security policy");
}

static void start(struct space *space)
{
	struct python *python = space->python;
	const struct interpreter interpreter = interpreter__inspect(python->module);
	const struct python_stacks_options options = { interpreter.version,
						       &space->context->model->stream.catalog,
						       &space->context->model->owners,
						       space->unwinder,
						       read_late,
						       space };
	volatile struct python_state *state = state_of(space);
	int err;

	if (interpreter.problem) {
		warn_once(space, interpreter.problem);
		return;
	}
	err = python_probes__watch_code(space, python->module, &interpreter, &python->links);
	python->is_waiting = links__may_retry(err);
	if (err) {
		if (err == -ETXTBSY)
			warn_once(space, "is open for writing");
		else if (err != -ESRCH && !python->is_waiting)
			warn_once(space, "cannot be probed");
		return;
	}
	if (space->context->options.programs.python_trace)
		watch_calls(space, &interpreter);
	python_stacks__free(space->python_stacks);
	space->python_stacks = python_stacks__new(&options);
	/* A new salt voids every id from before a time in which deaths went uncounted. */
	state->salt = unwind_mix(space->state->salt + now_ns());
	state->runtime = interpreter.runtime + python->bias;
	state->layout = interpreter.version.layout;
	__atomic_store_n(&state->space, space->id, __ATOMIC_SEQ_CST);
}

bool python__is_waiting(const struct space *space)
{
	return space->python && space->python->module && space->python->is_waiting;
}

bool python__is_traced(const struct space *space)
{
	return space->python && space->python->call_links.set;
}

static void account_lost_spans(struct space *space, uint32_t lost)
{
	struct python *python = space->python;
	const struct loss loss = { "python_trace", .count = lost - python->spans_lost };

	if ((int32_t)loss.count <= 0)
		return;
	python->spans_lost = lost;
	spans__flush(&python->spans);
	ledger__lose(books__ledger(space->feed.books), loss);
}

static void read_span(struct space *space, const struct span_record *record)
{
	const struct stack *stack = stack_reader__find(space, record->stack);
	struct spans *spans = &space->python->spans;
	pid_t tid = (pid_t)record->tid;

	account_lost_spans(space, record->lost);
	if (!stack)
		spans__flush(spans);
	else if (!stack->python_count)
		return;
	else if (record->kind == SPAN_ENTER)
		spans__enter(spans, tid, stack->python[0], record->time_ns);
	else if (record->kind == SPAN_LEAVE)
		spans__leave(spans, tid, stack->python[0], record->time_ns);
	/* Samples are matched from their outermost frame. */
	else if (!stack->truncated)
		spans__sample(spans, tid, stack, record->time_ns);
}

bool python__read_spans(struct context *context, size_t limit)
{
	struct ring *ring = &context->programs.spans;
	const struct span_record *record;
	uint64_t end = ring__end(ring);
	size_t size;

	for (; limit && (record = ring__next(ring, end, &size)); limit--) {
		struct space *space = space__find(context, record->space);

		if (space && space->python)
			read_span(space, record);
	}
	return !limit;
}

void python__stop(struct space *space)
{
	struct python *python = space->python;

	if (!python || !python->module)
		return;
	__atomic_store_n(&state_of(space)->space, 0, __ATOMIC_SEQ_CST);
	links__drop(&python->links);
	links__drop(&python->call_links);
	module__release(python->module);
	python->module = NULL;
}

static void free_python(struct space *space)
{
	python__read_spans(space->context, SIZE_MAX);
	account_lost_spans(space, state_of(space)->spans_lost);
	spans__flush(&space->python->spans);
	python_stacks__free(space->python_stacks);
	free(space->python);
}

void python__fit(struct space *space)
{
	const struct program_options *options = &space->context->options.programs;
	struct python *python = space->python;
	const struct mapping *mapping = NULL;

	if ((options->python_trace || (options->python_stacks && space__is_probed(space))) &&
	    !(space->budget.suspended & 1U << INTERPRETER_PROBES))
		mapping = interpreter__find(&space->layout);
	if (mapping && python && python->module == mapping->module &&
	    python->bias == mapping->bias && python->tid == space->tid) {
		if (python->is_waiting)
			start(space);
		return;
	}
	python__stop(space);
	if (!mapping)
		return;
	if (python) {
		/* Returns may have gone unseen since the last probes. */
		__atomic_fetch_add(&state_of(space)->spans_lost, options->python_trace,
				   __ATOMIC_SEQ_CST);
	} else {
		python = space->python = xcalloc(1, sizeof(*python));
		space->free_python = free_python;
		python->spans = (struct spans){ .model = space->context->model, .pid = space->pid };
		python->spans_lost = state_of(space)->spans_lost;
	}
	python->module = module__hold(mapping->module);
	python->bias = mapping->bias;
	python->tid = space->tid;
	python->is_waiting = false;
	start(space);
}
