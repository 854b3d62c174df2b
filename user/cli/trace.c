/* The trace command: sets the pipeline up, runs it until something ends it, and reports. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "cli/child.h"
#include "cli/commands.h"
#include "cli/runtime.h"
#include "cli/selection.h"
#include "formats/jsonl.h"
#include "formats/terminal.h"
#include "target/proc.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define TICK_MS 25
#define BACKLOG_RETRY_MS 2
#define STATUS_INTERVAL_NS (250 * NS_PER_MS)
/* A command gets this long to load a library before we say that it has none. */
#define COMMAND_PATIENCE_NS (2 * NS_PER_SECOND)
#define LISTING_PASSES 4

struct trace {
	const struct options *options;
	struct runtime runtime;
	struct child child;
	struct output *output;
	struct jsonl *jsonl;
	struct model *model;
	struct capture *capture;
	uint64_t start_ns, tick_ns, status_ns, snapshot_ns;
	bool had_processes, had_probes, warned, stop;
};

static void read_signals(struct trace *trace)
{
	struct signalfd_siginfo info;

	while (!trace->stop && runtime__next_signal(&trace->runtime, &info)) {
		if (info.ssi_signo == SIGUSR1) {
			capture__snapshot(trace->capture, "signal");
		} else if (info.ssi_signo != SIGCHLD) {
			child__forward(&trace->child, (int)info.ssi_signo, info.ssi_code);
			trace->stop = true;
		}
	}
}

/* Returns how many were new. */
static size_t follow_all(struct trace *trace, pid_t *pids, size_t count)
{
	size_t added = 0;

	for (size_t i = 0; i < count; i++)
		if (!capture__follows(trace->capture, pids[i]))
			added += !capture__follow(trace->capture, pids[i], false);
	free(pids);
	return added;
}

static int start_targets(struct trace *trace)
{
	size_t count;
	pid_t *pids;
	int err;

	if (trace->child.pid) {
		err = capture__follow(trace->capture, trace->child.pid, true);
		if (err)
			log_line("cannot follow %s: %s", trace->child.name, strerror(-err));
		return err ?: child__start(&trace->child);
	}
	/* BPF sees the forks of a process once it is followed; the next pass finds those before. */
	for (int pass = 0; pass < LISTING_PASSES; pass++) {
		selection__list(trace->options, &pids, &count);
		if (!follow_all(trace, pids, count))
			break;
	}
	return 0;
}

static void warn_if_idle(struct trace *trace, bool is_last_chance)
{
	const struct options *options = trace->options;

	trace->had_probes |= capture__probed_count(trace->capture) || trace->model->events;
	if (trace->had_probes || trace->warned)
		return;
	if (options->argv && !is_last_chance && now_ns() - trace->start_ns < COMMAND_PATIENCE_NS)
		return;
	trace->warned = true;
	if (is_last_chance)
		log_line("nothing to probe was found; is this the process that holds the memory?");
	else
		log_line("nothing to probe yet; waiting for a library or a worker (`memscope-bpf "
			 "doctor -p PID` tells more)");
}

static void tick(struct trace *trace, uint64_t now)
{
	const struct options *options = trace->options;
	size_t count;
	pid_t *pids;

	trace->tick_ns = now;
	read_signals(trace);
	/* A process can join a cgroup without being any member's child. */
	if (options->cgroup && !proc__cgroup_members(options->cgroup, &pids, &count))
		follow_all(trace, pids, count);
	if (options->snapshot_interval_ns &&
	    now - trace->snapshot_ns >= options->snapshot_interval_ns) {
		trace->snapshot_ns = now;
		capture__snapshot(trace->capture, "interval");
	}
	if (now - trace->status_ns >= STATUS_INTERVAL_NS) {
		trace->status_ns = now;
		terminal__status(trace->model, capture__probed_count(trace->capture),
				 now - trace->start_ns);
	}
	warn_if_idle(trace, false);
	jsonl__flush(trace->jsonl);

	count = capture__process_count(trace->capture);
	trace->had_processes |= count > 0 || !options->cgroup;
	trace->stop |= (trace->had_processes && !count) || output__has_failed(trace->output) ||
		       (options->duration_ns && now - trace->start_ns >= options->duration_ns);
}

static void run(struct trace *trace)
{
	trace->start_ns = trace->snapshot_ns = now_ns();
	while (!trace->stop) {
		struct epoll_event events[4];
		int timeout_ms = BACKLOG_RETRY_MS;
		uint64_t now;

		capture__track(trace->capture);
		/* The target never waits for a slow reader: the ring overflows, and counts it. */
		if (!output__is_backlogged(trace->output))
			timeout_ms = capture__read(trace->capture) ? 0 : TICK_MS;
		now = now_ns();
		if (timeout_ms || now - trace->tick_ns >= TICK_MS * NS_PER_MS)
			tick(trace, now);
		if (timeout_ms && !trace->stop)
			epoll_wait(trace->runtime.epoll_fd, events, 4, timeout_ms);
	}
}

/* Closes the books. With @started false, nothing has been written and nothing will be. */
static void finish(struct trace *trace, bool started)
{
	log_status(NULL);
	if (started)
		warn_if_idle(trace, true);
	capture__stop(trace->capture);
	/* The probes are on their way out, so from here a second Ctrl-C may simply kill us. */
	if (!trace->child.pid) {
		signal(SIGINT, SIG_DFL);
		sigprocmask(SIG_UNBLOCK, &trace->runtime.stop_signals, NULL);
	}
	do
		output__wait(trace->output);
	while (capture__read(trace->capture));
	if (started) {
		jsonl__summary(trace->jsonl, trace->model);
		jsonl__flush(trace->jsonl);
	}
}

static void open_writer(struct trace *trace)
{
	const char *probes[MAX_PROVIDERS + 2];
	const struct jsonl_header header = runtime__header(trace->options, probes);

	trace->jsonl = jsonl__new(trace->output, &header);
	trace->model = model__new(jsonl__sink(trace->jsonl));
}

/* Logs one line on failure. */
static int set_up(struct trace *trace)
{
	const struct options *options = trace->options;
	int err = runtime__check(&trace->runtime, options) ?:
			  output__open(options->output, &trace->output);

	if (err)
		return err;
	if (options->argv)
		err = child__fork(&trace->child, options->argv, output__is_stdout(trace->output));
	if (!err)
		err = runtime__watch_signals(&trace->runtime);
	if (err) {
		log_line("cannot start: %s; check the limits on processes and files",
			 strerror(-err));
		return err;
	}
	runtime__claim_resources();
	open_writer(trace);
	return runtime__open_capture(&trace->runtime, options, trace->model, &trace->capture);
}

static void print_summary(const struct trace *trace)
{
	char *text;
	size_t size;
	FILE *stream = xmemstream(&text, &size);

	terminal__summary(stream, trace->model, trace->options->whole_stacks);
	fclose(stream);
	log_closing_text(text);
	free(text);
}

int command_trace(const struct options *options)
{
	struct trace trace = { options, .runtime.signal_fd = -1 };
	int err = set_up(&trace), write_err, status = err ? EXIT_FAILED : EXIT_CLEAN;

	if (!err)
		err = start_targets(&trace);
	if (!err)
		run(&trace);
	if (trace.capture)
		finish(&trace, !err);
	write_err = output__close(trace.output);
	if (!err && !write_err)
		print_summary(&trace);
	capture__free(trace.capture);
	model__free(trace.model);
	jsonl__free(trace.jsonl);

	if (trace.child.pid) {
		int child_status = child__wait(&trace.child, trace.runtime.signal_fd);

		status = status ?: child_status;
	}
	return write_err ? EXIT_FAILED : status;
}
