#include "capture/links.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/shelter.h"
#include "util/mem.h"

#define PERF_SEMAPHORE_SHIFT 32
#define MAX_CLOSERS 64
#define CLOSER_STACK_SIZE (256UL * 1024)

/* bpf_attr's link_create.uprobe_multi; libbpf 1.1 has no call for it. */
struct multi_uprobe_attr {
	uint32_t program_fd, target_fd, attach_type, flags;
	uint64_t path, offsets, ref_ctr_offsets, cookies;
	uint32_t count, uprobe_flags, pid, padding;
};

bool anchor__uses_multi(const struct anchor *anchor)
{
	return anchor->kernel->multi_uprobe && anchor->tid == anchor->pid;
}

static int open_multi(const struct link_request *request, pid_t pid, const char *path)
{
	struct multi_uprobe_attr attr = {
		.program_fd = (uint32_t)request->program_fd,
		.attach_type = MULTI_UPROBE_ATTACH_TYPE,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)request->offsets,
		.ref_ctr_offsets = (uintptr_t)request->semaphores,
		.count = (uint32_t)request->count,
		.pid = (uint32_t)pid,
	};
	int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attr, sizeof(attr));

	return fd < 0 ? -errno : fd;
}

static int open_event(const struct perf_event_attr *attr, pid_t tid, int program_fd)
{
	int fd = (int)syscall(SYS_perf_event_open, attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	int err;

	if (fd < 0)
		return -errno;
	if (!ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

/* Not libbpf's call, so that both kinds of link are bare descriptors that any thread can close. */
static int open_perf(const struct link_request *request, const struct anchor *anchor,
		     const char *path, size_t index)
{
	uint64_t semaphore = request->semaphores ? request->semaphores[index] : 0;
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = (uint32_t)anchor->kernel->uprobe_pmu,
		.config = semaphore << PERF_SEMAPHORE_SHIFT,
		.uprobe_path = (uintptr_t)path,
		.probe_offset = request->offsets[index],
	};

	return open_event(&attr, anchor->tid, request->program_fd);
}

/* The first kernels with these links filtered by thread instead of by process. The fix ("bpf: fix
 * multi-uprobe PID filtering logic") also began to refuse a negative PID before looking at the
 * path. Neither attempt names a file that could be probed.
 */
bool links__multi_works(void)
{
	const struct bpf_insn nothing[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
					    { .code = BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options,
		    .expected_attach_type = (enum bpf_attach_type)MULTI_UPROBE_ATTACH_TYPE);
	const uint64_t offset = 0;
	struct link_request request = { .offsets = &offset, .count = 1 };
	bool works;

	request.program_fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", nothing,
					   ARRAY_SIZE(nothing), &options);
	if (request.program_fd < 0)
		return false;
	works = open_multi(&request, getpid(), "/") == -EBADF &&
		open_multi(&request, -1, "/") == -EINVAL;
	close(request.program_fd);
	return works;
}

static int keep(struct links *links, int fd)
{
	if (fd < 0)
		return fd;
	links->fds = array_grow(links->fds, links->count, sizeof(*links->fds));
	links->fds[links->count++] = fd;
	return 0;
}

struct opening {
	const struct anchor *anchor;
	const struct link_request *request;
	char path[32];
	size_t index; /* without multi-uprobes */
};

static int open_link(void *argument)
{
	const struct opening *opening = argument;

	if (anchor__uses_multi(opening->anchor))
		return open_multi(opening->request, opening->anchor->pid, opening->path);
	return open_perf(opening->request, opening->anchor, opening->path, opening->index);
}

int links__attach(struct links *links, const struct anchor *anchor,
		  const struct link_request *request)
{
	size_t count = anchor__uses_multi(anchor) && request->count ? 1 : request->count;
	struct opening opening = { .anchor = anchor, .request = request };
	int err = 0;

	/* To the kernel, no PID means every process on the machine. */
	if (anchor->tid <= 0)
		return -ESRCH;
	snprintf(opening.path, sizeof(opening.path), "/proc/self/fd/%d", request->file_fd);
	for (; opening.index < count && !err; opening.index++)
		err = keep(links, shelter__run(open_link, &opening));
	return err;
}

int links__start_timer(struct links *links, int program_fd, pid_t tid, uint64_t period_ns)
{
	const struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = period_ns,
		.inherit = 1,
	};

	return tid > 0 ? keep(links, open_event(&attr, tid, program_fd)) : -ESRCH;
}

static void forget(struct links *links)
{
	free(links->fds);
	*links = (struct links){ 0 };
}

void links__close(struct links *links)
{
	for (size_t i = 0; i < links->count; i++)
		shelter__close(links->fds[i]);
	forget(links);
}

struct link_closer {
	pthread_mutex_t lock;
	pthread_cond_t idle;
	struct links queue;
	size_t threads;
};

struct link_closer *link_closer__new(void)
{
	struct link_closer *closer = xcalloc(1, sizeof(*closer));

	pthread_mutex_init(&closer->lock, NULL);
	pthread_cond_init(&closer->idle, NULL);
	return closer;
}

static void *close_queued(void *argument)
{
	struct link_closer *closer = argument;

	pthread_mutex_lock(&closer->lock);
	while (closer->queue.count) {
		int fd = closer->queue.fds[--closer->queue.count];

		pthread_mutex_unlock(&closer->lock);
		shelter__close(fd);
		pthread_mutex_lock(&closer->lock);
	}
	closer->threads--;
	pthread_cond_signal(&closer->idle);
	pthread_mutex_unlock(&closer->lock);
	return NULL;
}

void link_closer__add(struct link_closer *closer, struct links *links)
{
	pthread_attr_t attr;
	pthread_t thread;

	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, CLOSER_STACK_SIZE);
	pthread_mutex_lock(&closer->lock);
	for (size_t i = 0; i < links->count; i++) {
		keep(&closer->queue, links->fds[i]);
		if (closer->threads < MAX_CLOSERS &&
		    !pthread_create(&thread, &attr, close_queued, closer))
			closer->threads++;
	}
	pthread_mutex_unlock(&closer->lock);
	pthread_attr_destroy(&attr);
	forget(links);
}

void link_closer__free(struct link_closer *closer)
{
	if (!closer)
		return;
	pthread_mutex_lock(&closer->lock);
	while (closer->threads)
		pthread_cond_wait(&closer->idle, &closer->lock);
	pthread_mutex_unlock(&closer->lock);
	/* Whatever no thread could be started for. */
	links__close(&closer->queue);
	pthread_cond_destroy(&closer->idle);
	pthread_mutex_destroy(&closer->lock);
	free(closer);
}
