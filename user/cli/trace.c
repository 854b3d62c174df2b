/* The trace command: sets the pipeline up, runs it until something ends it, and reports. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "analysis/suspects.h"
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/front.h"
#include "cli/inspections.h"
#include "cli/selection.h"
#include "render/closing.h"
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
#define MAX_JUDGED_STACKS 8192
/* Without BPF, new processes are found by listing them all. */
#define LISTING_INTERVAL_NS (500 * NS_PER_MS)

struct trace {
	struct runtime run;
	struct front *front; /* may be NULL */
	struct destination to;
	uint64_t tick_ns, status_ns, listed_ns;
	size_t process_count;
	bool has_begun, has_ended; /* the front */
	bool had_processes, had_probes, warned, stop;
};

/* Returns how many were new. */
static size_t follow_all(struct trace *trace, pid_t *pids, size_t count)
{
	size_t added = 0;

	for (size_t i = 0; i < count; i++)
		if (!capture__follows(trace->run.capture, pids[i]))
			added += !capture__follow(trace->run.capture, pids[i], false);
	free(pids);
	return added;
}

static int start_targets(struct trace *trace)
{
	size_t count;
	pid_t *pids;
	int err;

	if (trace->run.child.pid) {
		err = capture__follow(trace->run.capture, trace->run.child.pid, true);
		if (err)
			log_line("cannot follow %s: %s", trace->run.child.name, strerror(-err));
		return err ?: child__start(&trace->run.child);
	}
	/* BPF sees the forks of a process once it is followed; the next pass finds those before. */
	for (int pass = 0; trace->run.capture && pass < LISTING_PASSES; pass++) {
		selection__list(trace->run.options, &pids, &count);
		if (!follow_all(trace, pids, count))
			break;
	}
	return 0;
}

static void warn_if_idle(struct trace *trace, bool is_last_chance)
{
	const struct options *options = trace->run.options;

	if (!trace->run.capture)
		return;
	trace->had_probes |=
		capture__probed_count(trace->run.capture) || trace->run.model->stream.events;
	if (trace->had_probes || trace->warned)
		return;
	if (options->argv && !is_last_chance &&
	    now_ns() - trace->run.start_ns < COMMAND_PATIENCE_NS)
		return;
	trace->warned = true;
	if (is_last_chance)
		log_line("nothing to probe was found; is this the process that holds the memory?");
	else
		log_line(
			"nothing to probe yet; watching totals, and waiting for a library or a worker (`memscope-bpf "
			"doctor -p PID` tells more)");
}

static void tick(struct trace *trace, uint64_t now)
{
	const struct options *options = trace->run.options;
	size_t count;
	pid_t *pids;

	trace->tick_ns = now;
	trace->stop = runtime__tick(&trace->run, now);
	/* A process can join a cgroup without being any member's child. */
	if (trace->run.capture && options->cgroup &&
	    !proc__cgroup_members(options->cgroup, &pids, &count))
		follow_all(trace, pids, count);
	inspections__collect(&trace->run);
	if (trace->run.capture || interval_is_due(&trace->listed_ns, LISTING_INTERVAL_NS, now))
		trace->process_count = inspections__follow(&trace->run);
	if (trace->front)
		trace->stop |= trace->front->tick(trace->front, &trace->run, now);
	else if (interval_is_due(&trace->status_ns, STATUS_INTERVAL_NS, now))
		show_status(&trace->run.model->stream,
			    trace->run.capture ? capture__probed_count(trace->run.capture) : 0,
			    now - trace->run.start_ns);
	warn_if_idle(trace, false);
	trace->stop |= !destination__flush(&trace->to, now);

	count = trace->process_count;
	trace->had_processes |= count > 0 || !options->cgroup;
	trace->stop |= trace->had_processes && !count;
}

static void run(struct trace *trace)
{
	trace->process_count = inspections__follow(&trace->run);
	trace->run.start_ns = trace->run.snapshot_ns = now_ns();
	while (!trace->stop) {
		struct epoll_event events[4];
		int timeout_ms = BACKLOG_RETRY_MS;
		uint64_t now;

		if (trace->run.capture)
			capture__track(trace->run.capture);
		else
			stream__advance(&trace->run.model->stream, now_ns());
		/* The target never waits for a slow reader: the ring overflows, and counts it. */
		if (!destination__is_backlogged(&trace->to))
			timeout_ms = trace->run.capture && capture__read(trace->run.capture) ?
					     0 :
					     TICK_MS;
		now = now_ns();
		if (timeout_ms || now - trace->tick_ns >= TICK_MS * NS_PER_MS)
			tick(trace, now);
		if (timeout_ms && !trace->stop)
			epoll_wait(trace->run.epoll_fd, events, 4, timeout_ms);
	}
}

static void end_front(struct trace *trace)
{
	if (trace->has_begun && !trace->has_ended)
		trace->front->end(trace->front);
	trace->has_ended = true;
}

static void await_last_looks(void *argument)
{
	struct trace *trace = argument;

	end_front(trace);
	if (trace->run.inspector)
		inspections__wait(&trace->run);
	/* The probes are on their way out, so from here a second Ctrl-C may simply kill us. */
	if (!trace->run.child.pid) {
		signal(SIGINT, SIG_DFL);
		sigprocmask(SIG_UNBLOCK, &trace->run.stop_signals, NULL);
	}
}

/* Closes the ledger. With @started false, nothing has been written and nothing will be. */
static void finish(struct trace *trace, bool started)
{
	log_status(NULL);
	if (started) {
		warn_if_idle(trace, true);
		inspections__collect(&trace->run);
		inspections__follow(&trace->run);
		inspector__finish(trace->run.inspector, "stop");
	}
	if (trace->run.capture) {
		capture__stop(trace->run.capture, await_last_looks, trace);
		do
			destination__wait(&trace->to);
		while (capture__read(trace->run.capture));
	} else if (started) {
		await_last_looks(trace);
		inspections__end(&trace->run);
	}
	end_front(trace);
	if (started)
		destination__write_summary(&trace->to);
}

/* Logs one line on failure. */
static int set_up(struct trace *trace)
{
	const struct options *options = trace->run.options;
	struct front *front = trace->front;
	int err = runtime__check(&trace->run) ?:
						destination__open(&trace->to, &trace->run, front,
						  front ? front->output : NULL);

	if (err)
		return err;
	if (options->argv)
		err = child__fork(&trace->run.child, options->argv,
				  destination__is_stdout(&trace->to));
	if (!err)
		err = runtime__watch_signals(&trace->run);
	if (err) {
		log_line("cannot start: %s; check the limits on processes and files",
			 strerror(-err));
		return err;
	}
	runtime__claim_resources();
	err = runtime__open_capture(&trace->run);
	destination__begin(&trace->to);
	trace->run.suspects = suspects__new(&trace->run.model->stream);
	suspects__bound(trace->run.suspects, 0, MAX_JUDGED_STACKS);
	if (!err && trace->to.is_terminal)
		log_line("tracing until %s; nothing is saved unless you give -o FILE",
			 options->argv	      ? "the command ends" :
			 options->duration_ns ? "the time is up, or Ctrl-C" :
						"Ctrl-C");
	trace->has_begun = !err && front;
	if (trace->has_begun)
		err = front->begin(front);
	return err ?: inspections__start(&trace->run, true);
}

static void print_summary(const struct trace *trace)
{
	const struct model *model = trace->run.model;
	char *text;
	size_t size;
	FILE *stream = xmemstream(&text, &size);

	show_closing_summary(
		stream, &model->stream, suspects__conclude(trace->run.suspects, NULL),
		model->traced_ns ? (double)model->covered_ns / (double)model->traced_ns : 1,
		trace->run.options->whole_stacks);
	fclose(stream);
	log_closing_text(text);
	if (trace->to.is_terminal)
		log_line("to keep a trace for `report`, run again with -o FILE");
	free(text);
}

int trace_behind(struct front *front, const struct options *options)
{
	struct trace trace = { .run = { options, .signal_fd = -1 }, front };
	int err = set_up(&trace), write_err, status = err ? EXIT_FAILED : EXIT_CLEAN;

	if (!err)
		err = start_targets(&trace);
	if (!err)
		run(&trace);
	finish(&trace, !err);
	inspector__free(trace.run.inspector);
	write_err = destination__close(&trace.to);
	if (!err && !write_err)
		print_summary(&trace);
	capture__free(trace.run.capture);
	if (trace.run.suspects)
		suspects__free(trace.run.suspects);
	model__free(trace.run.model);

	if (trace.run.child.pid) {
		int child_status = child__wait(&trace.run.child, trace.run.signal_fd);

		status = status ?: child_status;
	}
	return write_err ? EXIT_FAILED : status;
}

int command_trace(const struct options *options)
{
	return trace_behind(NULL, options);
}
