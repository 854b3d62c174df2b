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
	uint32_t spans_lost; /* as many as are in the ledger */
};

static volatile struct python_state *state_of(const struct tracee *tracee)
{
	return &tracee->context->programs.pythons[tracee->id % MAX_TRACEES];
}

/* Unlike BPF, this can bring in a page. The count of deaths rises before an object's memory is
 * freed, so if it still stands after the read, the bytes were that object's.
 */
static bool read_late(void *context, const struct python_code_record *code, uint64_t address,
		      void *buffer, size_t size)
{
	const struct tracee *tracee = context;
	const volatile __u64 *generations = tracee->context->programs.code_generations;

	return !proc__read_memory(tracee->tid, address, buffer, size) &&
	       generations[code_generation_index(code->address)] == code->generation &&
	       state_of(tracee)->tracee == tracee->id && !tracee->state->links_dead &&
	       !tracee->state->execed && !tracee->state->exited;
}

/* A server's workers share one interpreter, and one line says it for all. */
static void warn_once(struct tracee *tracee, const char *problem)
{
	const char *path = module__path(tracee->python->module);
	bool is_new;

	intern__bytes(&tracee->context->warned_pythons, path, strlen(path), 0, &is_new);
	if (is_new)
		context__warn(
			tracee->context, tracee->pid,
			"pid %d: no Python stacks, because %s %s; native stacks are not affected",
			tracee->pid, path, problem);
}

static void watch_calls(struct tracee *tracee, const struct interpreter *interpreter)
{
	struct python *python = tracee->python;
	int err = python_probes__watch_calls(tracee, python->module, interpreter,
					     &python->call_links);

	if (!err)
		return;
	/* Calls without their returns would pair up wrongly. */
	links__close(&python->call_links);
	if (err != -ESRCH && !links__may_retry(err))
		context__warn(tracee->context, tracee->pid, "pid %d: no python_trace (%s); %s",
			      tracee->pid, strerror(-err),
			      err == -EMFILE ? "raise `ulimit -n`" : "check the security policy");
}

static void start(struct tracee *tracee)
{
	struct python *python = tracee->python;
	const struct interpreter interpreter = interpreter__inspect(python->module);
	const struct python_stacks_options options = { interpreter.version,
						       &tracee->context->model->stream.catalog,
						       &tracee->context->model->owners,
						       tracee->unwinder,
						       read_late,
						       tracee };
	volatile struct python_state *state = state_of(tracee);
	int err;

	if (interpreter.problem) {
		warn_once(tracee, interpreter.problem);
		return;
	}
	err = python_probes__watch_code(tracee, python->module, &interpreter, &python->links);
	python->is_waiting = links__may_retry(err);
	if (err) {
		if (err == -ETXTBSY)
			warn_once(tracee, "is open for writing");
		else if (err != -ESRCH && !python->is_waiting)
			warn_once(tracee, "cannot be probed");
		return;
	}
	if (tracee->context->options.programs.python_trace)
		watch_calls(tracee, &interpreter);
	python_stacks__free(tracee->python_stacks);
	tracee->python_stacks = python_stacks__new(&options);
	/* A new salt voids every id from before a time in which deaths went uncounted. */
	state->salt = unwind_mix(tracee->state->salt + now_ns());
	state->runtime = interpreter.runtime + python->bias;
	state->layout = interpreter.version.layout;
	__atomic_store_n(&state->tracee, tracee->id, __ATOMIC_SEQ_CST);
}

bool python__is_waiting(const struct tracee *tracee)
{
	return tracee->python && tracee->python->module && tracee->python->is_waiting;
}

bool python__is_traced(const struct tracee *tracee)
{
	return tracee->python && tracee->python->call_links.set;
}

static void account_lost_spans(struct tracee *tracee, uint32_t lost)
{
	struct python *python = tracee->python;
	const struct loss loss = { "python_trace", .count = lost - python->spans_lost };

	if ((int32_t)loss.count <= 0)
		return;
	python->spans_lost = lost;
	spans__flush(&python->spans);
	ledger__lose(matcher__ledger(tracee->reader.matcher), loss);
}

static void read_span(struct tracee *tracee, const struct span_record *record)
{
	const struct stack *stack = stack_reader__find(tracee, record->stack);
	struct spans *spans = &tracee->python->spans;
	pid_t tid = (pid_t)record->tid;

	account_lost_spans(tracee, record->lost);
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
		struct tracee *tracee = tracee__find(context, record->tracee);

		if (tracee && tracee->python)
			read_span(tracee, record);
	}
	return !limit;
}

void python__stop(struct tracee *tracee)
{
	struct python *python = tracee->python;

	if (!python || !python->module)
		return;
	__atomic_store_n(&state_of(tracee)->tracee, 0, __ATOMIC_SEQ_CST);
	links__drop(&python->links);
	links__drop(&python->call_links);
	module__release(python->module);
	python->module = NULL;
}

static void free_python(struct tracee *tracee)
{
	python__read_spans(tracee->context, SIZE_MAX);
	account_lost_spans(tracee, state_of(tracee)->spans_lost);
	spans__flush(&tracee->python->spans);
	python_stacks__free(tracee->python_stacks);
	free(tracee->python);
}

void python__fit(struct tracee *tracee)
{
	const struct program_options *options = &tracee->context->options.programs;
	struct python *python = tracee->python;
	const struct mapping *mapping = NULL;

	if ((options->python_trace || (options->python_stacks && tracee__is_probed(tracee))) &&
	    !(tracee->budget.suspended & 1U << INTERPRETER_PROBES))
		mapping = interpreter__find(&tracee->layout);
	if (mapping && python && python->module == mapping->module &&
	    python->bias == mapping->bias && python->tid == tracee->tid) {
		if (python->is_waiting)
			start(tracee);
		return;
	}
	python__stop(tracee);
	if (!mapping)
		return;
	if (python) {
		/* Returns may have gone unseen since the last probes. */
		__atomic_fetch_add(&state_of(tracee)->spans_lost, options->python_trace,
				   __ATOMIC_SEQ_CST);
	} else {
		python = tracee->python = xcalloc(1, sizeof(*python));
		tracee->free_python = free_python;
		python->spans =
			(struct spans){ .model = tracee->context->model, .pid = tracee->pid };
		python->spans_lost = state_of(tracee)->spans_lost;
	}
	python->module = module__hold(mapping->module);
	python->bias = mapping->bias;
	python->tid = tracee->tid;
	python->is_waiting = false;
	start(tracee);
}
