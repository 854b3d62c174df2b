/* The agent command: the trace pipeline fed by discovery, and serving pages. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/inspections.h"
#include "agent/attention.h"
#include "agent/discovery.h"
#include "agent/heap.h"
#include "agent/memory_cap.h"
#include "agent/metrics.h"
#include "agent/privileges.h"
#include "agent/verdicts.h"
#include "stacks/lines.h"
#include "target/proc.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define TICK_MS 100
#define LISTING_INTERVAL_NS NS_PER_SECOND
/* Under a flood the ring is never empty, and a page must not wait for that. */
#define CATCH_UP_NS (200 * NS_PER_MS)

/* The parts of --max-overhead that go to a process's probes. Never all: the limit should hold with
 * what inspections cost it, and with an estimate that runs low.
 */
#define ATTENDED_PART 0.7
#define QUIET_PART 0.1
#define TRIM_INTERVAL_NS (10 * NS_PER_SECOND)
#define MMAP_THRESHOLD (256 * 1024)

struct agent {
	struct runtime run;
	struct node node;
	struct discovery *discovery;
	struct recorder *recorder;
	struct pages *pages;
	struct http *http;
	uint64_t tick_ns, listing_ns, trim_ns, restart_ns;
	pid_t abandoned; /* whose inspection is being given up, or 0 */
	bool has_said_idle, stop, failed;
};

static bool follows(void *context, pid_t pid)
{
	return capture__follows(((struct agent *)context)->run.capture, pid);
}

static void follow(void *context, pid_t pid)
{
	struct agent *agent = context;

	/* Each attempt at a full table is a loss, so they are spaced out. */
	if (capture__follow(agent->run.capture, pid, false) == -E2BIG)
		discovery__postpone(agent->discovery, pid, now_ns() + SHED_PAUSE_NS);
}

static void drop(void *context, pid_t pid)
{
	capture__unfollow(((struct agent *)context)->run.capture, pid, "left_cgroup");
}

static void restate(void *context, struct listener *writer)
{
	capture__restate(((struct agent *)context)->run.capture, writer);
}

static void update_recorder(struct agent *agent)
{
	if (agent->recorder)
		recorder__update(agent->recorder, agent->run.model, now_ns(), agent->node.ooms);
}

/* Reads what has happened so far. */
static void catch_up(struct agent *agent)
{
	uint64_t start = now_ns();

	capture__track(agent->run.capture);
	inspections__collect(&agent->run);
	while (capture__read(agent->run.capture) && now_ns() - start < CATCH_UP_NS)
		update_recorder(agent);
}

static void update_stats(struct agent *agent)
{
	struct process_stats *stats =
		xcalloc(capture__process_count(agent->run.capture) + 1, sizeof(*stats));
	size_t cursor = 0, count = 0;

	while (capture__next_stats(agent->run.capture, &cursor, &stats[count]))
		count++;
	node__refresh(&agent->node, stats, count);
	free(stats);
}

static int write_page(void *context, enum page_kind kind, FILE *out)
{
	struct agent *agent = context;
	struct agent_figures figures = {
		.max_memory = agent->run.options->agent.max_memory,
		.cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID),
		.sample_bytes = agent->run.options->capture.programs.sample_bytes,
		.recorder = agent->recorder ? recorder__figures(agent->recorder) : NULL,
	};

	if (kind == PAGE_HEAP)
		return heap__write(out, &agent->node, figures.sample_bytes);
	if (kind == PAGE_ALLOCS)
		return heap__write_allocs(out, &agent->node, figures.sample_bytes);
	if (kind == PAGE_REPORT) {
		verdicts__write(out, &agent->node);
		return 0;
	}
	update_stats(agent);
	proc__rss(getpid(), &figures.rss);
	metrics__write(out, &agent->node, &figures);
	return 0;
}

/* Logs one line on failure. */
static int open_pipeline(struct agent *agent)
{
	int err = runtime__open_capture(&agent->run);

	node__follow(&agent->node, &agent->run.model->stream);
	return err ?: inspections__start_sparing(&agent->run);
}

static void close_pipeline(struct agent *agent)
{
	if (!agent->run.model)
		return;
	inspector__free(agent->run.inspector);
	agent->run.inspector = NULL;
	if (agent->run.capture) {
		capture__stop(agent->run.capture, NULL, NULL);
		while (capture__read(agent->run.capture))
			;
	}

	if (agent->recorder)
		recorder__finish(agent->recorder, agent->run.model, agent->node.ooms);
	node__unfollow(&agent->node);
	capture__free(agent->run.capture);
	model__free(agent->run.model);
	agent->run.capture = NULL;
	agent->run.model = NULL;
}

static void shed(struct agent *agent, uint64_t now)
{
	bool may_restart = !agent->restart_ns || now - agent->restart_ns >= SHED_PAUSE_NS;
	pid_t pid =
		memory_cap__choose(&agent->node, agent->run.options->agent.max_memory, may_restart);

	if (pid) {
		log_line("over --max-memory, so pid %d goes unsampled for 5 minutes; raise that or "
			 "--sample-bytes",
			 pid);
		agent->node.shed[SHED_PROCESS]++;
		capture__unfollow(agent->run.capture, pid, "memory_cap");
		discovery__postpone(agent->discovery, pid, now + SHED_PAUSE_NS);
		catch_up(agent);
	} else if (may_restart) {
		log_line("over --max-memory, so all totals start again from zero; raise that or "
			 "--sample-bytes");
		agent->node.shed[SHED_EVERYTHING]++;
		agent->restart_ns = now;
		close_pipeline(agent);
		agent->stop = agent->failed = open_pipeline(agent) != 0;
	}
	malloc_trim(0);
}

/* An inspection is the first thing to go, and nothing else goes until its memory is back. */
static void keep_within_cap(struct agent *agent, uint64_t now)
{
	bool is_over = memory_cap__is_exceeded(agent->run.options->agent.max_memory);
	pid_t pid = is_over ? inspector__abandon(agent->run.inspector) : 0;

	if (pid && pid != agent->abandoned) {
		log_line("over --max-memory, so pid %d goes uninspected for 10 minutes; raise that",
			 pid);
		agent->node.shed[SHED_INSPECTION]++;
	} else if (is_over && !pid && !agent->abandoned) {
		shed(agent, now);
	}
	agent->abandoned = pid;
}

static void share_out_attention(struct agent *agent, uint64_t now)
{
	double budget = agent->run.options->capture.max_overhead;
	struct node_process *process;
	size_t cursor = 0;

	inspections__follow(&agent->run);
	update_stats(agent);
	while ((process = table__next(&agent->node.processes, &cursor))) {
		enum attention attention = attention__update(&agent->node, process, now);
		pid_t pid = process->process->pid;

		inspector__set_growing(agent->run.inspector, pid, process->is_growing,
				       attention == ATTENTION_EXPLAINED);
		capture__set_overhead(
			agent->run.capture, pid,
			budget * (attention == ATTENTION_QUIET ? QUIET_PART : ATTENDED_PART));
	}
}

/* Once each time that it comes to that. */
static void say_if_idle(struct agent *agent)
{
	const struct options *options = agent->run.options;
	bool is_idle = !capture__process_count(agent->run.capture);

	if (is_idle && !agent->has_said_idle)
		log_line("no process%s%s%s uses an allocator that can be probed; still looking. "
			 "`doctor -p PID` tells what one has",
			 options->cgroup ? " in " : "", options->cgroup ?: "",
			 options->agent.match ? " that fits --match" : "");
	agent->has_said_idle = is_idle;
}

static void tick(struct agent *agent, uint64_t now)
{
	inspections__collect(&agent->run);
	if (interval_is_due(&agent->listing_ns, LISTING_INTERVAL_NS, now)) {
		if (discovery__is_done(agent->discovery))
			say_if_idle(agent);
		discovery__list(agent->discovery);
		share_out_attention(agent, now);
	}
	if (interval_is_due(&agent->trim_ns, TRIM_INTERVAL_NS, now))
		malloc_trim(0);
	if (!agent->stop)
		keep_within_cap(agent, now);
}

static void run(struct agent *agent)
{
	agent->run.start_ns = agent->run.snapshot_ns = now_ns();
	while (!agent->stop) {
		struct epoll_event events[8];
		bool is_busy;

		update_recorder(agent);
		capture__track(agent->run.capture);
		is_busy = discovery__work(agent->discovery);
		is_busy |= capture__read(agent->run.capture);
		if (pages__is_wanted(agent->pages)) {
			catch_up(agent);
			pages__serve(agent->pages, write_page, agent);
		}
		if (!is_busy)
			epoll_wait(agent->run.epoll_fd, events, 8, TICK_MS);
		agent->stop = runtime__tick(&agent->run, now_ns());
		if (interval_is_due(&agent->tick_ns, TICK_MS * NS_PER_MS, now_ns()))
			tick(agent, agent->tick_ns);
	}
}

static int open_pages(struct agent *agent)
{
	int err = pages__new(&agent->pages);

	if (err)
		log_line("cannot start: %s; check the limit on files", strerror(-err));
	return err ?: http__new(&agent->run.options->agent.http, agent->pages, &agent->http);
}

static int open_events(struct agent *agent)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int err = runtime__watch_signals(&agent->run);

	if (!err && epoll_ctl(agent->run.epoll_fd, EPOLL_CTL_ADD, pages__fd(agent->pages), &event))
		err = -errno;
	if (err)
		log_line("cannot start: %s; check the limits on tasks and files", strerror(-err));
	return err;
}

static int open_recorder(struct agent *agent)
{
	const struct agent_options *own = &agent->run.options->agent;
	const struct recorder_options options = { own->record, own->record_size,
						  runtime__header(&agent->run), restate, agent };

	return own->record ? recorder__new(&options, &agent->recorder) : 0;
}

/* Logs one line on failure. */
static int set_up(struct agent *agent)
{
	const struct options *options = agent->run.options;
	const struct discovery_options filter = { options->cgroup, options->agent.match,
						  options->capture.providers };
	const struct follower follower = { follows, follow, drop, agent };
	int err = runtime__check(&agent->run) ?: open_pages(agent);

	if (err)
		return err;
	runtime__claim_resources();
	/* Left to itself, glibc raises this, and then keeps what an inspection or a symbol table
	 * took. */
	mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD);
	lines__limit_memory(options->agent.max_memory / 4);
	/* Before any thread starts: each has capabilities of its own. */
	err = privileges__drop();
	if (err) {
		log_line("cannot drop capabilities (%s); allow capset and prctl", strerror(-err));
		return err;
	}
	agent->discovery = discovery__new(&filter, &follower);
	err = open_events(agent) ?: open_recorder(agent) ?: open_pipeline(agent);
	return err ?: http__start(agent->http);
}

int command_agent(const struct options *options)
{
	struct agent agent = { .run.options = options };

	agent.failed = set_up(&agent) != 0;
	if (!agent.failed)
		run(&agent);
	http__free(agent.http);
	close_pipeline(&agent);
	recorder__free(agent.recorder);
	discovery__free(agent.discovery);
	pages__free(agent.pages);

	return agent.failed ? EXIT_FAILED : EXIT_CLEAN;
}
