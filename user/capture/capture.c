#include "capture/capture.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "capture/interpreters.h"
#include "capture/native_growth.h"
#include "capture/snapshot.h"
#include "capture/stack_reader.h"
#include "capture/tracker.h"
#include "target/module.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define BATCH_RECORDS 4096
/* How long a free that is under way at the stop gets to tell its result. */
#define STOP_GRACE_NS (100 * NS_PER_MS)

struct capture {
	struct context context;
	struct stack_reader stack_reader;
	struct tracker tracker;
	uint64_t stop_ns; /* 0 while running */
};

static void log_load_failure(const struct capture_options *options, int err)
{
	const char *btf_path = options->programs.btf_path;

	if (err == -ENOMEM || err == -EPERM)
		log_line("cannot load the BPF programs (%s); try a smaller --ring-size, or raise "
			 "`ulimit -l`",
			 strerror(-err));
	else if (btf_path)
		log_line("cannot load the BPF programs (%s); is %s the BTF of this very kernel?",
			 strerror(-err), btf_path);
	else
		log_line("cannot load the BPF programs (%s); set MEMSCOPE_LIBBPF_LOG=1 to see why",
			 strerror(-err));
}

int capture__new(const struct capture_options *options, const struct kernel_features *kernel,
		 struct model *model, struct capture **result)
{
	struct capture *capture = xcalloc(1, sizeof(*capture));
	struct context *context = &capture->context;
	int err;

	context->options = *options;
	context->kernel = *kernel;
	context->model = model;
	context->modules = module_set__new(options->debug_dirs);
	context->planner = planner__new(options->providers);
	context->timeline.ring = &context->programs.calls;
	context->stack_reader = &capture->stack_reader;
	capture->tracker.context = context;
	context->window_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	err = context->window_timer < 0 ? -errno : linker__new(&context->linker);
	if (err) {
		log_line(
			"cannot start the process that holds the probes (%s); check the limits on processes and files",
			strerror(-err));
		capture__free(capture);
		return err;
	}
	err = programs__load(&context->programs, &context->kernel, &options->programs);
	if (err) {
		log_load_failure(options, err);
		capture__free(capture);
		return err;
	}
	model->sample_bytes = options->programs.sample_bytes;
	if (options->max_overhead > 0)
		context->trap_costs =
			trap_costs__measure(&context->programs, context->linker, context->modules);
	if (options->providers.automatic &&
	    (options->programs.native_stacks || options->programs.python_stacks))
		context->native_growth = native_growth__new(&model->stream);
	*result = capture;
	return 0;
}

void capture__free(struct capture *capture)
{
	if (!capture)
		return;
	native_growth__free(capture->context.native_growth);
	linker__free(capture->context.linker);
	close(capture->context.window_timer);
	programs__close(&capture->context.programs);
	module_set__free(capture->context.modules);
	planner__free(capture->context.planner);
	intern__clear(&capture->context.warned_pythons);
	free(capture);
}

int capture__follow(struct capture *capture, pid_t pid, bool may_hold)
{
	return tracker__follow(&capture->tracker, pid, may_hold);
}

void capture__unfollow(struct capture *capture, pid_t pid, const char *cause)
{
	tracker__unfollow(&capture->tracker, pid, cause);
}

bool capture__follows(const struct capture *capture, pid_t pid)
{
	return table__get(&capture->tracker.processes, (uint64_t)pid);
}

void capture__set_overhead(struct capture *capture, pid_t pid, double share)
{
	struct tracee *tracee = tracker__tracee(&capture->tracker, pid);

	if (tracee)
		tracee->share = share;
}

pid_t *capture__pids(const struct capture *capture, size_t *count)
{
	pid_t *pids = xcalloc(capture__process_count(capture), sizeof(*pids));
	const struct tracee *tracee;
	size_t cursor = 0;

	for (*count = 0; (tracee = tracker__next_tracee(&capture->tracker, &cursor));)
		pids[(*count)++] = tracee->pid;
	return pids;
}

size_t capture__process_count(const struct capture *capture)
{
	return capture->tracker.processes.count;
}

size_t capture__probed_count(const struct capture *capture)
{
	const struct tracee *tracee;
	size_t cursor = 0, count = 0;

	while ((tracee = tracker__next_tracee(&capture->tracker, &cursor)))
		count += tracee__is_probed(tracee) || python__is_traced(tracee);
	return count;
}

bool capture__next_stats(const struct capture *capture, size_t *cursor, struct process_stats *stats)
{
	const struct tracee *tracee;

	while ((tracee = tracker__next_tracee(&capture->tracker, cursor)) &&
	       !tracee__is_probed(tracee))
		;
	if (tracee)
		tracee__get_stats(tracee, stats);
	return tracee;
}

int capture__watch(struct capture *capture, int epoll_fd)
{
	const struct programs *programs = &capture->context.programs;
	const int fds[] = { programs->calls.fd, programs->stacks.fd, programs->hints.fd,
			    capture->context.window_timer };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		/* A ring is readable whenever it is not empty; only BPF's wake-ups are of interest.
		 */
		struct epoll_event event = { .events = EPOLLIN | EPOLLET };

		if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fds[i], &event))
			return -errno;
	}
	return 0;
}

void capture__track(struct capture *capture)
{
	stack_reader__read(&capture->context, true);
	tracker__update(&capture->tracker);
}

static void read_call(struct capture *capture, const struct call_record *record, size_t size)
{
	struct context *context = &capture->context;
	struct tracee *tracee = tracee__find(context, record->tracee);
	struct operation op;

	if (!tracee || size - sizeof(*record) > MAX_PAYLOAD || !registry__decode(record, &op))
		return;
	if (tracee__was_blind(tracee, record->time_ns))
		return;
	/* After the stop no free is seen, so only the ends of earlier ones count. */
	if (capture->stop_ns && record->time_ns > capture->stop_ns && !op.announced)
		return;
	stream__advance(&context->model->stream, record->time_ns);
	tracee__account_losses(tracee, record->losses);
	op.in_doubt = record->losses != tracee->losses_seen;
	if (record->stack)
		op.stack = stack_reader__find(tracee, record->stack);
	registry__take(&tracee->reader, record, size, &op);
}

bool capture__read(struct capture *capture)
{
	struct context *context = &capture->context;
	struct ring *ring = &context->programs.calls;
	uint64_t end = timeline__horizon(&context->timeline);
	const struct call_record *record;
	bool has_spans;
	size_t size;

	context->programs.control->wants_waking = 1;
	/* A call needs its stack's names. While the ring has room, they can wait for the rules. */
	if (!stack_reader__read(context,
				!capture->stop_ns && end - ring->position < ring->size / 8))
		return false;
	has_spans = python__read_spans(context, BATCH_RECORDS);
	for (int i = 0; i < BATCH_RECORDS; i++) {
		record = ring__next(ring, end, &size);
		if (record) {
			read_call(capture, record, size);
		} else if (timeline__run_one(&context->timeline)) {
			end = timeline__horizon(&context->timeline);
		} else if (ring->position < end) {
			/* Its writer needs a CPU more than we do. */
			usleep(RING_PAUSE_US);
			return true;
		} else {
			return has_spans;
		}
	}
	return true;
}

void *capture__after_calls(struct capture *capture, void (*run)(void *argument), size_t size)
{
	return timeline__add(&capture->context.timeline, run, size);
}

struct call_reader *capture__call_reader(const struct capture *capture, pid_t pid)
{
	struct tracee *oldest = NULL;

	for (size_t i = 0; i < MAX_TRACEES; i++) {
		struct tracee *tracee = capture->context.tracees[i];

		if (tracee && tracee->pid == pid && (!oldest || tracee->id < oldest->id))
			oldest = tracee;
	}
	return oldest ? &oldest->reader : NULL;
}

void capture__snapshot(struct capture *capture, const char *name)
{
	struct tracee *tracee;
	size_t cursor = 0;

	while ((tracee = tracker__next_tracee(&capture->tracker, &cursor)))
		if (tracee__is_probed(tracee) && !tracee->state->exited)
			snapshot__take(tracee, name);
}

void capture__restate(struct capture *capture, struct listener *writer)
{
	for (size_t i = 0; i < MAX_TRACEES; i++)
		if (capture->context.tracees[i])
			tracee__restate(capture->context.tracees[i], writer);
}

static bool has_calls_under_way(const struct capture *capture)
{
	const struct tracee *tracee;
	size_t cursor = 0;

	while ((tracee = tracker__next_tracee(&capture->tracker, &cursor)))
		if (!tracee->state->exited && matcher__has_calls_under_way(tracee->reader.matcher))
			return true;
	return false;
}

struct ending {
	struct capture *capture;
	void (*before_end)(void *context);
	void *context;
};

static void run_ending(void *argument)
{
	const struct ending *ending = argument;

	stream__advance(&ending->capture->context.model->stream, ending->capture->stop_ns);
	if (ending->before_end)
		ending->before_end(ending->context);
}

void capture__stop(struct capture *capture, void (*before_end)(void *context), void *context)
{
	tracker__update(&capture->tracker);
	capture__snapshot(capture, "stop");
	capture->stop_ns = now_ns();
	capture->context.programs.control->stopping = 1;
	while (now_ns() - capture->stop_ns < STOP_GRACE_NS) {
		if (capture__read(capture))
			continue;
		if (!has_calls_under_way(capture))
			break;
		usleep(RING_PAUSE_US);
	}
	*(struct ending *)capture__after_calls(capture, run_ending, sizeof(struct ending)) =
		(struct ending){ capture, before_end, context };
	tracker__clear(&capture->tracker);
}
