#include "inspect/inspector.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "inspect/host_kills.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define EARLY_NS (60 * NS_PER_SECOND)
/* A loop that retries runs out of memory without end. */
#define OOM_INTERVAL_NS (10 * NS_PER_SECOND)
#define NEVER UINT64_MAX
/* While the reader of the trace is stalled, looks would pile up. */
#define MAX_WAITING_LOOKS 64

enum job {
	JOB_INSPECTIONS,
	JOB_TOTALS,
	JOB_COUNT
};

struct subject {
	pid_t pid;
	uint64_t followed_ns;
	uint64_t next_oom_ns, barred_until_ns;
	uint64_t due_ns[JOB_COUNT]; /* 0 when it is urgent */
	const char *cause;	    /* of its next inspection */
	struct host_watch *watch;
	bool is_growing, is_explained;
};

struct worker {
	struct inspector *inspector;
	enum job job;
	struct pace pace;
	pthread_t thread;
	bool is_started;
	pid_t busy_with; /* or 0 */
	atomic_bool is_cancelled;
	/* Its share has paid for its work so far at the first; its savings cover the second. */
	uint64_t paid_ns, ahead_ns;
};

struct inspector {
	struct listener listener;
	struct stream *stream; /* that it listens to, or NULL */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct worker workers[JOB_COUNT];
	struct oom_kills *kills;
	struct table subjects; /* by pid */
	struct look *first, **last;
	size_t waiting;
	uint64_t start_ns, quiet_ns;
	enum job last_job; /* the one that makes the last look */
	bool is_finishing, is_closing;
};

void look__free(struct look *look)
{
	if (look->inspection)
		inspection__free(look->inspection);
	if (look->host)
		host_memory__free(look->host);
	free(look);
}

/* NULL if the process has gone. */
static struct look *look_at(pid_t pid, struct host_watch *watch, const char *cause,
			    const atomic_bool *cancel)
{
	struct look *look = xcalloc(1, sizeof(*look));

	look->cause = cause;
	look->start_ns = now_ns();
	look->error = proc__identity(pid, &look->identity);
	if (!look->error && cause)
		look->error = inspection__take(pid, cancel, &look->inspection);
	if (look->error)
		look->inspection = NULL;
	if (look->identity.pid && look->error != -ESRCH && look->error != -ECANCELED)
		look->host = host_watch__look(watch, look->inspection, cancel);
	look->end_ns = now_ns();
	/* A process that exits meanwhile reads as one that holds less and less. */
	if (look->host)
		return look;
	look__free(look);
	return NULL;
}

/* 0 when it is urgent. */
static uint64_t turn_of(const struct worker *worker, const struct subject *subject)
{
	uint64_t due_ns = subject->due_ns[worker->job];
	uint64_t ahead_ns = subject->is_growing ? worker->ahead_ns : worker->ahead_ns / 2;

	return due_ns ? MAX(due_ns, worker->paid_ns - MIN(ahead_ns, worker->paid_ns)) : 0;
}

/* Those that wait only for the worker's rest have the same turn, and go by how long they have. */
static int compare_turns(const struct worker *worker, const struct subject *a,
			 const struct subject *b, uint64_t now)
{
	uint64_t a_ns = turn_of(worker, a), b_ns = turn_of(worker, b);

	if (worker->job == JOB_INSPECTIONS && a_ns && b_ns && a_ns <= now && b_ns <= now &&
	    a->is_growing != b->is_growing)
		return a->is_growing ? -1 : 1;
	return ORDER(a_ns, b_ns) ?: ORDER(a->due_ns[worker->job], b->due_ns[worker->job]);
}

static struct subject *most_due(const struct worker *worker)
{
	struct subject *subject, *best = NULL;
	uint64_t now = now_ns();
	size_t cursor = 0;

	while ((subject = table__next(&worker->inspector->subjects, &cursor)))
		if (subject->due_ns[worker->job] != NEVER &&
		    (!best || compare_turns(worker, subject, best, now) < 0))
			best = subject;
	return best;
}

static void schedule(const struct worker *worker, struct subject *subject, uint64_t now)
{
	uint64_t wait_ns = (now - subject->followed_ns) / MAX(worker->pace.looks_per_age, 1);

	wait_ns = MIN(MAX(wait_ns, worker->pace.shortest_ns), worker->pace.longest_ns);
	if (worker->job == JOB_INSPECTIONS && subject->is_explained)
		wait_ns = worker->pace.longest_ns;
	if (worker->job == JOB_INSPECTIONS && !subject->is_growing)
		wait_ns = MAX(wait_ns, worker->inspector->quiet_ns);
	subject->due_ns[worker->job] =
		wait_ns && !worker->inspector->is_finishing ? now + wait_ns : NEVER;
}

static void rest(struct worker *worker, uint64_t now, uint64_t cpu_ns, double share)
{
	worker->ahead_ns = (uint64_t)((double)worker->pace.savings_ns / share);
	worker->paid_ns = (worker->ahead_ns ? MAX(worker->paid_ns, now) : now) +
			  (uint64_t)((double)cpu_ns / share);
}

/* Is called, and returns, with the lock held. */
static void work_on(struct worker *worker, struct subject *subject, uint64_t now)
{
	struct inspector *inspector = worker->inspector;
	const char *cause = worker->job == JOB_INSPECTIONS ? subject->cause : NULL;
	double share = now - inspector->start_ns < EARLY_NS ? worker->pace.early_share :
							      worker->pace.share;
	uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct host_watch *watch = host_watch__hold(subject->watch);
	pid_t pid = subject->pid;
	struct look *look;

	if (cause)
		subject->cause = "interval";
	schedule(worker, subject, now);
	worker->busy_with = pid;
	worker->is_cancelled = false;
	pthread_mutex_unlock(&inspector->lock);
	look = look_at(pid, watch, cause, &worker->is_cancelled);
	host_watch__release(watch);
	cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
	pthread_mutex_lock(&inspector->lock);
	worker->busy_with = 0;
	if (share > 0)
		rest(worker, now, cpu_ns, share);
	if (!look)
		return;
	*inspector->last = look;
	inspector->last = &look->next;
	inspector->waiting++;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct inspector *inspector = worker->inspector;

	/* Only the capture must get ahead of the target. */
	setpriority(PRIO_PROCESS, (id_t)gettid(), MAX(0, getpriority(PRIO_PROCESS, 0)));
	pthread_mutex_lock(&inspector->lock);
	while (!inspector->is_closing) {
		struct subject *subject = most_due(worker);
		uint64_t now = now_ns(), due_ns = subject ? turn_of(worker, subject) : NEVER;

		if (!subject || inspector->waiting >= MAX_WAITING_LOOKS)
			pthread_cond_wait(&inspector->changed, &inspector->lock);
		else if (due_ns > now)
			pthread_cond_clockwait(
				&inspector->changed, &inspector->lock, CLOCK_MONOTONIC,
				&(struct timespec){ (time_t)(due_ns / NS_PER_SECOND),
						    (long)(due_ns % NS_PER_SECOND) });
		else
			work_on(worker, subject, now);
	}
	pthread_mutex_unlock(&inspector->lock);
	return NULL;
}

int inspector__new(const struct inspector_options *options, struct inspector **result)
{
	struct inspector *inspector = xcalloc(1, sizeof(*inspector));
	sigset_t all, before;
	int err = 0;

	pthread_mutex_init(&inspector->lock, NULL);
	pthread_cond_init(&inspector->changed, NULL);
	inspector->last = &inspector->first;
	inspector->start_ns = now_ns();
	inspector->quiet_ns = options->quiet_ns;
	inspector->last_job = options->reads_only_totals ? JOB_TOTALS : JOB_INSPECTIONS;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	for (enum job job = inspector->last_job; job < JOB_COUNT && !err; job++) {
		struct worker *worker = &inspector->workers[job];

		*worker = (struct worker){ inspector, job,
					   .pace = job == JOB_TOTALS ? options->totals :
								       options->inspections };
		err = pthread_create(&worker->thread, NULL, work, worker);
		worker->is_started = !err;
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err) {
		log_line("cannot start a thread (%s); check the limit on processes", strerror(err));
		inspector__free(inspector);
		return -err;
	}
	*result = inspector;
	return 0;
}

static void unlock_and_wake(struct inspector *inspector)
{
	pthread_cond_broadcast(&inspector->changed);
	pthread_mutex_unlock(&inspector->lock);
}

static void free_subject(void *subject)
{
	if (subject)
		host_watch__release(((struct subject *)subject)->watch);
	free(subject);
}

void inspector__free(struct inspector *inspector)
{
	struct look *look;

	if (!inspector)
		return;
	oom_kills__free(inspector->kills);
	if (inspector->stream)
		stream__unlisten(inspector->stream, &inspector->listener);
	pthread_mutex_lock(&inspector->lock);
	inspector->is_closing = true;
	for (enum job job = 0; job < JOB_COUNT; job++)
		inspector->workers[job].is_cancelled = true;
	unlock_and_wake(inspector);
	for (enum job job = 0; job < JOB_COUNT; job++)
		if (inspector->workers[job].is_started)
			pthread_join(inspector->workers[job].thread, NULL);
	while ((look = inspector__take(inspector)))
		look__free(look);
	table__clear(&inspector->subjects, free_subject);
	pthread_cond_destroy(&inspector->changed);
	pthread_mutex_destroy(&inspector->lock);
	free(inspector);
}

static struct subject *new_subject(const struct inspector *inspector, pid_t pid, uint64_t delay_ns)
{
	struct subject *subject = xcalloc(1, sizeof(*subject));

	*subject =
		(struct subject){ pid, now_ns(), .cause = "attach", .watch = host_watch__new(pid) };
	for (enum job job = 0; job < JOB_COUNT; job++)
		subject->due_ns[job] = inspector->workers[job].pace.shortest_ns ?
					       subject->followed_ns + delay_ns :
					       NEVER;
	return subject;
}

void inspector__follow(struct inspector *inspector, const pid_t *pids, size_t count,
		       uint64_t delay_ns)
{
	struct table subjects = { 0 };
	bool has_new = false;

	pthread_mutex_lock(&inspector->lock);
	for (size_t i = 0; i < count; i++) {
		struct subject *subject = table__take(&inspector->subjects, (uint64_t)pids[i]);

		has_new |= !subject;
		free_subject(table__put(&subjects, (uint64_t)pids[i],
					subject ?: new_subject(inspector, pids[i], delay_ns)));
	}
	table__clear(&inspector->subjects, free_subject);
	inspector->subjects = subjects;
	if (has_new)
		pthread_cond_broadcast(&inspector->changed);
	pthread_mutex_unlock(&inspector->lock);
}

void inspector__set_growing(struct inspector *inspector, pid_t pid, bool is_growing,
			    bool is_explained)
{
	struct subject *subject;

	pthread_mutex_lock(&inspector->lock);
	subject = table__get(&inspector->subjects, (uint64_t)pid);
	if (subject && is_growing && !is_explained &&
	    (!subject->is_growing || subject->is_explained) &&
	    inspector->last_job == JOB_INSPECTIONS) {
		if (!subject->is_growing)
			subject->followed_ns = now_ns();
		subject->due_ns[JOB_INSPECTIONS] = MAX(
			MIN(subject->due_ns[JOB_INSPECTIONS], now_ns()), subject->barred_until_ns);
		pthread_cond_broadcast(&inspector->changed);
	}
	if (subject) {
		subject->is_growing = is_growing;
		subject->is_explained = is_explained;
	}
	pthread_mutex_unlock(&inspector->lock);
}

void inspector__request(struct inspector *inspector, pid_t pid, const char *cause)
{
	struct subject *subject;

	pthread_mutex_lock(&inspector->lock);
	subject = table__get(&inspector->subjects, (uint64_t)pid);
	if (subject && !inspector->is_finishing) {
		subject->due_ns[inspector->last_job] = 0;
		subject->cause = cause;
	}
	unlock_and_wake(inspector);
}

static void on_event(struct listener *listener, const struct event *event)
{
	struct inspector *inspector = (struct inspector *)listener;
	struct subject *subject;
	bool is_due;

	if (event->type != TYPE(OOM_TRIGGER))
		return;
	pthread_mutex_lock(&inspector->lock);
	subject = table__get(&inspector->subjects, (uint64_t)event->process->pid);
	is_due = subject && now_ns() >= subject->next_oom_ns;
	if (is_due)
		subject->next_oom_ns = now_ns() + MAX(OOM_INTERVAL_NS, inspector->quiet_ns);
	pthread_mutex_unlock(&inspector->lock);
	if (is_due)
		inspector__request(inspector, event->process->pid, "oom");
}

void inspector__watch(struct inspector *inspector, struct model *model)
{
	inspector->listener.rare_event = on_event;
	inspector->stream = &model->stream;
	stream__listen(inspector->stream, &inspector->listener);
	inspector->kills = oom_kills__new(model);
}

pid_t inspector__abandon(struct inspector *inspector)
{
	struct worker *worker = &inspector->workers[JOB_INSPECTIONS];
	struct subject *subject;
	pid_t pid;

	pthread_mutex_lock(&inspector->lock);
	pid = worker->busy_with;
	worker->is_cancelled = true;
	subject = table__get(&inspector->subjects, (uint64_t)pid);
	if (subject)
		subject->due_ns[JOB_INSPECTIONS] = subject->barred_until_ns =
			now_ns() + inspector->quiet_ns;
	pthread_mutex_unlock(&inspector->lock);
	return pid;
}

void inspector__finish(struct inspector *inspector, const char *cause)
{
	struct subject *subject;
	size_t cursor = 0;

	pthread_mutex_lock(&inspector->lock);
	inspector->is_finishing = true;
	while ((subject = table__next(&inspector->subjects, &cursor))) {
		subject->due_ns[JOB_INSPECTIONS] = subject->due_ns[JOB_TOTALS] = NEVER;
		subject->due_ns[inspector->last_job] = 0;
		subject->cause = cause;
	}
	unlock_and_wake(inspector);
}

bool inspector__is_done(struct inspector *inspector)
{
	bool is_done = true;

	pthread_mutex_lock(&inspector->lock);
	for (enum job job = inspector->last_job; job < JOB_COUNT; job++)
		is_done &=
			!inspector->workers[job].busy_with && !most_due(&inspector->workers[job]);
	pthread_mutex_unlock(&inspector->lock);
	return is_done;
}

struct look *inspector__take(struct inspector *inspector)
{
	struct look *look;

	pthread_mutex_lock(&inspector->lock);
	look = inspector->first;
	if (look) {
		inspector->first = look->next;
		inspector->last = look->next ? inspector->last : &inspector->first;
		if (inspector->waiting-- >= MAX_WAITING_LOOKS)
			pthread_cond_broadcast(&inspector->changed);
	}
	pthread_mutex_unlock(&inspector->lock);
	return look;
}
