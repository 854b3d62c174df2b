#include "inspect/host.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "inspect/cgroup.h"
#include "inspect/host_allocator.h"
#include "inspect/host_pagemap.h"
#include "target/proc.h"
#include "target/proc_file.h"
#include "trace/parts.h"
#include "util/clock.h"
#include "util/mem.h"

#define FORKED_WITHOUT_EXEC 0x40 /* PF_FORKNOEXEC, in the kernel's include/linux/sched.h */
/* smaps holds up the process's mmap() calls while it counts one mapping: about 10 ms a GiB. */
#define MAX_MAPPING_FOR_SMAPS (UINT64_C(2) << 30)
#define MAX_COUNTER_LEAD (2ULL << 20)
/* Between inspections, inherited pages are counted anew for one part in this many of the time. */
#define INHERITANCE_REST 500
/* A process can be moved to another cgroup, and a limit can be set higher up. */
#define CGROUP_LIFE_NS (30 * NS_PER_SECOND)

static const char *const part_names[HOST_PART_COUNT] = {
	[HOST_TENSORS] = PART_TENSORS,
	[HOST_PYTHON] = PART_PYTHON,
	[HOST_PYTHON_FREE] = PART_PYTHON_FREE,
	[HOST_HEAP] = PART_HEAP,
	[HOST_HOLES] = PART_HOLES,
	[HOST_ALLOCATOR] = PART_ALLOCATOR,
	[HOST_MAPPINGS] = PART_MAPPINGS,
	[HOST_SHARED] = PART_SHARED,
	[HOST_STACKS] = PART_STACKS,
	[HOST_COPIED] = PART_COPIED,
	[HOST_FILES] = PART_FILES,
	[HOST_UNEXPLAINED] = PART_UNEXPLAINED,
};

struct host_watch {
	pid_t pid;
	atomic_uint holds;
	pthread_mutex_t lock; /* of all below */
	struct cgroup *cgroup;
	uint64_t cgroup_due_ns;
	/* The rest is of one program, and starts afresh at an exec. */
	uint64_t stack_start;
	struct inheritance inheritance;
	uint64_t inheritance_due_ns; /* 0 until it has been read */
	uint64_t inherited_bytes;    /* still shared */
	struct census first_census;
	bool has_census;
	uint64_t mapping_bytes; /* when they could last be told from the allocator's */
};

struct host_memory {
	uint64_t time_ns, bytes, threads, cpu_ns;
	uint64_t anonymous, swapped, inherited;
	struct cgroup_use cgroup;
	uint64_t oom_kills;
	bool knows_oom_kills;

	bool is_split; /* or else only the parts that the kernel counts by itself are set */
	uint64_t parts[HOST_PART_COUNT];
	uint64_t stack_count, pss;
	const char *allocator;
	struct chunk_groups chunks;
	struct glibc_arena *arenas;
	size_t arena_count;
	uint64_t mapped_bytes;
};

struct host_watch *host_watch__new(pid_t pid)
{
	struct host_watch *watch = xcalloc(1, sizeof(*watch));

	watch->pid = pid;
	pthread_mutex_init(&watch->lock, NULL);
	return host_watch__hold(watch);
}

struct host_watch *host_watch__hold(struct host_watch *watch)
{
	watch->holds++;
	return watch;
}

static void forget_program(struct host_watch *watch)
{
	inheritance__clear(&watch->inheritance);
	census__clear(&watch->first_census);
	watch->inheritance_due_ns = watch->inherited_bytes = watch->mapping_bytes = 0;
	watch->has_census = false;
}

void host_watch__release(struct host_watch *watch)
{
	if (--watch->holds)
		return;
	forget_program(watch);
	cgroup__close(watch->cgroup);
	pthread_mutex_destroy(&watch->lock);
	free(watch);
}

static struct memory *open_memory(pid_t pid, const atomic_bool *cancel)
{
	struct memory_source *source;

	return process_source__open(pid, &source) ? NULL : memory__new(source, cancel);
}

static void count_inherited(struct host_watch *watch, pid_t tid, const atomic_bool *cancel)
{
	const uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct memory *memory = watch->inheritance_due_ns ? NULL : open_memory(watch->pid, cancel);

	if (memory)
		inheritance__read(&watch->inheritance, tid, memory);
	else
		inheritance__update(&watch->inheritance, tid);
	memory__free(memory);
	watch->inherited_bytes = page_set__bytes(&watch->inheritance.shared, 0, UINT64_MAX);
	watch->inheritance_due_ns =
		now_ns() + (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns) * INHERITANCE_REST;
}

static int catch_up(struct host_watch *watch, pid_t tid, bool is_thorough,
		    const atomic_bool *cancel)
{
	struct task_stat stat;
	int err = proc_file__read_stat(watch->pid, watch->pid, &stat);

	if (err)
		return err;
	/* A main thread that has ended shows no stack. */
	if (stat.stack_start && stat.stack_start != watch->stack_start) {
		forget_program(watch);
		watch->stack_start = stat.stack_start;
	}
	if ((stat.flags & FORKED_WITHOUT_EXEC) &&
	    (is_thorough || now_ns() >= watch->inheritance_due_ns))
		count_inherited(watch, tid, cancel);
	if (now_ns() >= watch->cgroup_due_ns) {
		cgroup__close(watch->cgroup);
		watch->cgroup = cgroup__open("/proc", tid);
		watch->cgroup_due_ns = now_ns() + CGROUP_LIFE_NS;
	}
	return 0;
}

static uint64_t kibibytes(const char *text, const char *key)
{
	uint64_t number = 0;

	proc_file__find_number(text, key, &number);
	return number << 10;
}

static bool is_being_killed(const char *status)
{
	const char *pending = strstr(status, "\nShdPnd:");

	return pending && strtoull(pending + strlen("\nShdPnd:"), NULL, 16) >> (SIGKILL - 1) & 1;
}

static void add_up(struct host_memory *host)
{
	const uint64_t own = host->anonymous + host->swapped;

	host->bytes = host->parts[HOST_FILES] + host->parts[HOST_SHARED] + own -
		      MIN(host->inherited, own);
}

/* The kills are counted first, so none of them was this process's if it is still there. */
static int read_total(struct host_memory *host, const struct host_watch *watch, pid_t tid)
{
	struct timespec time;
	clockid_t clock;
	char *status;
	int err;

	host->knows_oom_kills =
		watch->cgroup && !cgroup__oom_kills(watch->cgroup, &host->oom_kills);
	err = proc_file__read_task(tid, "status", &status);
	if (err)
		return err;
	host->time_ns = now_ns();
	host->parts[HOST_FILES] = kibibytes(status, "RssFile");
	host->parts[HOST_SHARED] = kibibytes(status, "RssShmem");
	host->anonymous = kibibytes(status, "RssAnon");
	host->swapped = kibibytes(status, "VmSwap");
	host->inherited = watch->inherited_bytes;
	add_up(host);
	proc_file__find_number(status, "Threads", &host->threads);
	err = kibibytes(status, "VmSize") && !is_being_killed(status) ? 0 : -ESRCH;
	free(status);
	if (!clock_getcpuclockid(watch->pid, &clock) && !clock_gettime(clock, &time))
		host->cpu_ns = (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
	host->cgroup = cgroup__use(watch->cgroup);
	return err;
}

static bool smaps_is_harmless(const struct page_set *pages)
{
	for (const struct page_span *span = pages->spans; span < pages->spans + pages->count;
	     span++)
		if (page_set__bytes(pages, span->start, span->end) > MAX_MAPPING_FOR_SMAPS)
			return false;
	return true;
}

/* The counters in `status` lag by some pages for each thread or CPU, and smaps counts exactly. But
 * on Linux 6.1 its sum has come out whole mappings short, so one far below the counters is not
 * believed.
 */
static void read_exact_total(struct host_memory *host, pid_t tid)
{
	uint64_t counted = host->parts[HOST_FILES] + host->parts[HOST_SHARED];
	uint64_t resident, others;
	char *text;

	if (proc_file__read_task(tid, "smaps_rollup", &text))
		return;
	resident = kibibytes(text, "Rss");
	if (resident && resident + MAX_COUNTER_LEAD >= counted + host->anonymous) {
		uint64_t shared = kibibytes(text, "Pss_Shmem"), files = kibibytes(text, "Pss_File");

		host->pss = kibibytes(text, "Pss");
		host->anonymous = kibibytes(text, "Anonymous");
		others = resident - host->anonymous;
		/* It has no exact figure for each kind, so the lag is shared out by their PSS. */
		if (others > counted && shared)
			host->parts[HOST_SHARED] +=
				(uint64_t)((double)(others - counted) * (double)shared /
					   (double)(shared + files));
		host->parts[HOST_SHARED] = MIN(host->parts[HOST_SHARED], others);
		host->parts[HOST_FILES] = others - host->parts[HOST_SHARED];
		add_up(host);
	}
	free(text);
}

/* What no structure took is a mapping of the program's own only if its malloc was found. */
static void settle_rest(struct host_watch *watch, struct host_split *split, const char *allocator,
			bool is_told_apart)
{
	uint64_t *parts = split->parts;

	host_split__give(split, 0, UINT64_MAX - MEMORY_PAGE, HOST_MAPPINGS);
	parts[HOST_MAPPINGS] -=
		allocator ? MIN(split->doubtful_bytes, parts[HOST_MAPPINGS]) : parts[HOST_MAPPINGS];
	if (is_told_apart)
		watch->mapping_bytes = parts[HOST_MAPPINGS];
	parts[HOST_ALLOCATOR] +=
		parts[HOST_MAPPINGS] - MIN(watch->mapping_bytes, parts[HOST_MAPPINGS]);
	parts[HOST_MAPPINGS] = MIN(watch->mapping_bytes, parts[HOST_MAPPINGS]);
}

static void keep_split(struct host_memory *host, struct host_watch *watch, struct host_split *split)
{
	uint64_t named = 0;

	for (enum host_part part = 0; part < HOST_UNEXPLAINED; part++) {
		host->parts[part] += split->parts[part];
		named += host->parts[part];
	}
	host->parts[HOST_UNEXPLAINED] = host->bytes - MIN(named, host->bytes);
	host->stack_count = split->stack_count;
	host->mapped_bytes = split->glibc.mapped_bytes;
	host->arenas = split->glibc.arenas;
	host->arena_count = split->glibc.arena_count;
	split->glibc.arenas = NULL;
	census__compare(&split->census, watch->has_census ? &watch->first_census : NULL,
			split->memory, &host->chunks);
	if (!watch->has_census) {
		watch->first_census = split->census;
		split->census = (struct census){ 0 };
	}
	watch->has_census = host->is_split = true;
}

/* Takes the lock only at its end, so that totals keep their pace. */
static void read_parts(struct host_memory *host, struct host_watch *watch, struct host_split *split,
		       const struct inspection *inspection, pid_t tid)
{
	const bool may_read_smaps = smaps_is_harmless(&split->unseen) &&
				    host->parts[HOST_SHARED] <= MAX_MAPPING_FOR_SMAPS &&
				    host->parts[HOST_FILES] <= 4 * MAX_MAPPING_FOR_SMAPS;
	bool is_told_apart = true;

	if (may_read_smaps)
		read_exact_total(host, tid);
	host_split__read(split, inspection);
	host->allocator = allocator__identify(split);
	if (host->allocator && strcmp(host->allocator, "glibc") != 0)
		is_told_apart = allocator__take_pages(split, host->allocator, tid, may_read_smaps);
	pthread_mutex_lock(&watch->lock);
	settle_rest(watch, split, host->allocator, is_told_apart);
	keep_split(host, watch, split);
	pthread_mutex_unlock(&watch->lock);
}

struct host_memory *host_watch__look(struct host_watch *watch, const struct inspection *inspection,
				     const atomic_bool *cancel)
{
	struct host_split split = { .memory = inspection ? open_memory(watch->pid, cancel) : NULL };
	struct host_memory *host = xcalloc(1, sizeof(*host));
	pid_t tid;
	int err = proc__live_thread(watch->pid, &tid);
	const bool has_pages =
		!err && split.memory && !pagemap__survey(tid, split.memory, &split.unseen);

	pthread_mutex_lock(&watch->lock);
	err = err ?: catch_up(watch, tid, has_pages, cancel) ?: read_total(host, watch, tid);
	if (!err && has_pages) {
		page_set__copy(&split.untaken, &split.unseen);
		inheritance__remove_from(&watch->inheritance, &split.untaken);
		split.parts[HOST_COPIED] =
			page_set__bytes(&watch->inheritance.copied, 0, UINT64_MAX);
	}
	pthread_mutex_unlock(&watch->lock);
	if (!err && has_pages)
		read_parts(host, watch, &split, inspection, tid);
	if (err || *cancel || (split.memory && memory__is_gone(split.memory))) {
		host_memory__free(host);
		host = NULL;
	}
	host_split__clear(&split);
	memory__free(split.memory);
	return host;
}

static void tell(struct stream *stream, struct process *process, enum reading_kind kind,
		 const struct attrs *attrs)
{
	stream__reading(stream, (struct reading){ kind, process, .device = NO_DEVICE,
						  .attrs = attrs__list(attrs) });
}

static void publish_parts(const struct host_memory *host, struct stream *stream,
			  struct process *process)
{
	for (enum host_part part = 0; part < HOST_PART_COUNT; part++) {
		struct attrs attrs = { 0 };

		attrs__text(&attrs, "name", part_names[part]);
		attrs__unsigned(&attrs, "bytes", host->parts[part]);
		if (part == HOST_STACKS)
			attrs__unsigned(&attrs, "count", host->stack_count);
		if (host->parts[part])
			tell(stream, process, READING_PART, &attrs);
	}
}

static void publish_chunks(const struct chunk_groups *groups, struct stream *stream,
			   struct process *process)
{
	for (const struct chunk_group *group = groups->items; group < groups->items + groups->count;
	     group++) {
		struct attrs attrs = { 0 };

		attrs__text(&attrs, "class", group->type);
		attrs__unsigned(&attrs, "min_request", group->min_request);
		attrs__unsigned(&attrs, "max_request", group->max_request);
		attrs__unsigned(&attrs, "bytes", group->bytes);
		attrs__unsigned(&attrs, "count", group->count);
		attrs__signed(&attrs, "grown_bytes", group->grown_bytes);
		attrs__signed(&attrs, "grown_count", group->grown_count);
		tell(stream, process, READING_CHUNKS, &attrs);
	}
}

static void publish_arenas(const struct host_memory *host, struct stream *stream,
			   struct process *process)
{
	for (size_t i = 0; i < host->arena_count; i++) {
		const struct glibc_arena *arena = &host->arenas[i];
		const uint64_t free_bytes = MIN(arena->free_bytes, arena->system_bytes);
		struct attrs attrs = { 0 };

		attrs__unsigned(&attrs, "index", i);
		attrs__unsigned(&attrs, "in_use", arena->system_bytes - free_bytes);
		attrs__unsigned(&attrs, "free", free_bytes);
		attrs__unsigned(&attrs, "unread", arena->unread_bytes);
		if (!i)
			attrs__unsigned(&attrs, "mapped", host->mapped_bytes);
		if (arena->system_bytes || host->mapped_bytes)
			tell(stream, process, READING_ARENA, &attrs);
	}
}

void host_memory__publish(const struct host_memory *host, struct stream *stream,
			  struct process *process)
{
	struct attrs attrs = { 0 };

	if (host->is_split) {
		publish_parts(host, stream, process);
		publish_chunks(&host->chunks, stream, process);
		publish_arenas(host, stream, process);
	}
	attrs__unsigned(&attrs, "bytes", host->bytes);
	attrs__unsigned(&attrs, "threads", host->threads);
	attrs__unsigned(&attrs, "cpu_ns", host->cpu_ns);
	/* The last looks are dated at the stop, and a rate needs the true time. */
	if (host->time_ns > stream->now_ns)
		attrs__unsigned(&attrs, "late_ns", host->time_ns - stream->now_ns);
	if (host->cgroup.limit) {
		attrs__unsigned(&attrs, "limit", host->cgroup.limit);
		attrs__unsigned(&attrs, "used", host->cgroup.used);
	}
	if (host->knows_oom_kills)
		attrs__unsigned(&attrs, "oom_kills", host->oom_kills);
	if (host->pss)
		attrs__unsigned(&attrs, "pss", host->pss);
	attrs__text(&attrs, "allocator", host->allocator);
	tell(stream, process, READING_TOTAL, &attrs);
}

void host_memory__free(struct host_memory *host)
{
	if (!host)
		return;
	chunk_groups__clear(&host->chunks);
	free(host->arenas);
	free(host);
}
