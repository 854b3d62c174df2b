#include "cli/inspections.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/selection.h"
#include "inspect/publish.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

/* Most new processes are a shell's, and gone before this. */
#define NEWCOMER_DELAY_NS NS_PER_SECOND
#define POLL_MS 5
/* How long the end of a trace may wait for them. */
#define LAST_LOOKS_NS (30 * NS_PER_SECOND)

static int start(struct runtime *runtime, const struct inspector_options *options)
{
	int err = inspector__new(options, &runtime->inspector);

	if (!err)
		inspector__watch(runtime->inspector, runtime->model);
	return err;
}

int inspections__start(struct runtime *runtime, bool repeats)
{
	/* Half a minute of trace needs several inspections, and a day of it should cost little. */
	struct inspector_options options = {
		.inspections = { 2 * NS_PER_SECOND, 60 * NS_PER_SECOND, 30, 0.5, 0.1 },
		.totals = { NS_PER_SECOND, 10 * NS_PER_SECOND, 30, 0.05, 0.02 },
	};

	if (!repeats)
		options = (struct inspector_options){ 0 };
	options.reads_only_totals = runtime->options->no_inspect;
	return start(runtime, &options);
}

int inspections__start_sparing(struct runtime *runtime)
{
	double budget = runtime->options->capture.max_overhead;
	/* One share for all of the node's processes. Savings let a new leak be judged quickly. */
	double share = budget > 0 ? budget * 0.4 : 0.1;
	const struct inspector_options options = {
		.inspections = { 5 * NS_PER_SECOND, 300 * NS_PER_SECOND, 2, share, share,
				 .savings_ns = 24 * NS_PER_SECOND },
		.totals = { NS_PER_SECOND, 5 * NS_PER_SECOND, 30, share / 4, share / 4,
			    .savings_ns = 100 * NS_PER_MS },
		.quiet_ns = 600 * NS_PER_SECOND,
		.reads_only_totals = runtime->options->no_inspect,
	};

	return start(runtime, &options);
}

static bool is_running(pid_t pid)
{
	pid_t tid;

	return !proc__live_thread(pid, &tid);
}

/* As a capture would, this keeps a process whose parent has gone. */
static pid_t *list_without_capture(struct runtime *runtime, size_t *count)
{
	void **known;
	size_t listed;
	pid_t *pids;

	selection__list(runtime->options, &pids, &listed);
	*count = 0;
	for (size_t i = 0; i < listed; i++)
		if (is_running(pids[i]))
			model__process(runtime->model, pids[i]);
	known = table__values(&runtime->model->processes);
	listed = runtime->model->processes.count;
	pids = xreallocarray(pids, listed + 1, sizeof(*pids));
	for_each_in(const struct process, process, known, listed)
		if (is_running(process->pid))
			pids[(*count)++] = process->pid;
		else
			model__end_process(runtime->model, process->pid, true);
	free(known);
	return pids;
}

size_t inspections__follow(struct runtime *runtime)
{
	bool is_attach = !runtime->start_ns && !runtime->child.pid;
	size_t count;
	pid_t *pids = runtime->capture ? capture__pids(runtime->capture, &count) :
					 list_without_capture(runtime, &count);

	inspector__follow(runtime->inspector, pids, count, is_attach ? 0 : NEWCOMER_DELAY_NS);
	free(pids);
	return count;
}

static void publish(const struct runtime *runtime, struct look *look)
{
	pid_t pid = look->identity.pid;

	look__publish(look, &runtime->model->stream, model__process(runtime->model, pid),
		      runtime->capture ? capture__call_reader(runtime->capture, pid) : NULL);
	look__free(look);
}

struct delivery {
	const struct runtime *runtime;
	struct look *look;
};

static void deliver(void *argument)
{
	const struct delivery *delivery = argument;

	stream__advance(&delivery->runtime->model->stream, delivery->look->end_ns);
	publish(delivery->runtime, delivery->look);
}

void inspections__collect(struct runtime *runtime)
{
	struct delivery delivery = { .runtime = runtime };

	while ((delivery.look = inspector__take(runtime->inspector))) {
		pid_t pid = delivery.look->identity.pid;

		if (runtime->capture && capture__follows(runtime->capture, pid))
			*(struct delivery *)capture__after_calls(runtime->capture, deliver,
								 sizeof(delivery)) = delivery;
		else if (!runtime->capture && table__get(&runtime->model->processes, (uint64_t)pid))
			deliver(&delivery);
		else
			look__free(delivery.look);
	}
}

static bool is_told_to_stop(const struct runtime *runtime)
{
	struct pollfd ready = { runtime->signal_fd, POLLIN, 0 };
	struct signalfd_siginfo info;

	if (poll(&ready, 1, POLL_MS) <= 0 || read(ready.fd, &info, sizeof(info)) != sizeof(info) ||
	    !sigismember(&runtime->stop_signals, (int)info.ssi_signo))
		return false;
	child__forward(&runtime->child, (int)info.ssi_signo, info.ssi_code);
	return true;
}

/* False for a process that has ended meanwhile, which a look must not bring back. */
static bool is_in_stream(const struct runtime *runtime, pid_t pid)
{
	return runtime->capture ? capture__call_reader(runtime->capture, pid) != NULL :
				  table__get(&runtime->model->processes, (uint64_t)pid) != NULL;
}

/* These looks are dated at the stop: the time that they take was not traced. */
void inspections__wait(struct runtime *runtime)
{
	uint64_t deadline_ns = runtime->start_ns ? now_ns() + LAST_LOOKS_NS : UINT64_MAX;
	struct look *look;
	bool is_done;

	log_status("inspecting; Ctrl-C skips that");
	do {
		is_done = inspector__is_done(runtime->inspector) || is_told_to_stop(runtime);
		if (!is_done && now_ns() > deadline_ns) {
			log_line(
				"the last inspections take too long, so some holders are from earlier ones; `inspect` gives the present ones");
			is_done = true;
		}
		while ((look = inspector__take(runtime->inspector)))
			if (is_in_stream(runtime, look->identity.pid))
				publish(runtime, look);
			else
				look__free(look);
	} while (!is_done);
	log_status(NULL);
}

void inspections__end(struct runtime *runtime)
{
	void **known = table__values(&runtime->model->processes);
	size_t count = runtime->model->processes.count;

	for_each_in(const struct process, process, known, count)
		model__end_process(runtime->model, process->pid, false);
	free(known);
}
