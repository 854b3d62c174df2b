#include "capture/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "capture/lease.h"
#include "capture/shelter.h"
#include "capture/uprobe.h"
#include "util/clock.h"
#include "util/mem.h"
#include "util/table.h"
#include "util/write_all.h"

#define ORDERS 0
#define NOTICES 1
/* Closing a link waits out several RCU grace periods, so many are closed at once. */
#define MAX_CLOSERS 64
#define THREAD_STACK_SIZE (256UL * 1024)

struct file {
	uint64_t name;
	int fd;
	int lease_error;
	size_t users; /* links, until they have closed, and the order under way */
	bool is_void; /* then it is remembered for good */
};

struct link {
	int fd;
	uint64_t set;
	struct file *file; /* NULL for a timer */
	bool is_dropped;
};

struct keeper {
	pthread_mutex_t lock; /* each thread holds it, except while it waits for the kernel */
	pthread_cond_t closed;
	struct table files; /* by name */
	struct link *links; /* that no thread is closing yet */
	size_t link_count, closers;
};

static bool start_thread(void *(*run)(void *), struct keeper *keeper)
{
	pthread_attr_t attr;
	pthread_t thread;
	int err;

	pthread_attr_init(&attr);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attr, THREAD_STACK_SIZE);
	err = pthread_create(&thread, &attr, run, keeper);
	pthread_attr_destroy(&attr);
	return !err;
}

static void release_file(struct keeper *keeper, struct file *file)
{
	if (!file || --file->users)
		return;
	/* Closing would not do: a shelter may have a copy of the descriptor. */
	lease__give_up(file->fd);
	close(file->fd);
	if (!file->is_void)
		free(table__take(&keeper->files, file->name));
}

static void close_link(struct keeper *keeper, struct link *at)
{
	const struct link link = *at;

	*at = keeper->links[--keeper->link_count];
	pthread_mutex_unlock(&keeper->lock);
	shelter__close(link.fd);
	pthread_mutex_lock(&keeper->lock);
	release_file(keeper, link.file);
}

/* One that a writer is waiting for comes first. */
static struct link *next_to_close(const struct keeper *keeper)
{
	struct link *found = NULL;

	for (size_t i = 0; i < keeper->link_count; i++) {
		struct link *link = &keeper->links[i];

		if (link->is_dropped && link->file && link->file->is_void)
			return link;
		if (link->is_dropped)
			found = link;
	}
	return found;
}

static void close_dropped(struct keeper *keeper)
{
	struct link *link;

	while ((link = next_to_close(keeper)))
		close_link(keeper, link);
}

static void *run_closer(void *argument)
{
	struct keeper *keeper = argument;

	pthread_mutex_lock(&keeper->lock);
	close_dropped(keeper);
	keeper->closers--;
	pthread_cond_signal(&keeper->closed);
	pthread_mutex_unlock(&keeper->lock);
	return NULL;
}

static void drop(struct keeper *keeper, struct link *link)
{
	if (!link->is_dropped && keeper->closers < MAX_CLOSERS)
		keeper->closers += start_thread(run_closer, keeper);
	link->is_dropped = true;
}

/* For when no thread could be started. */
static void see_to_dropped(struct keeper *keeper)
{
	if (!keeper->closers)
		close_dropped(keeper);
}

static void void_file(struct keeper *keeper, struct file *file, uint64_t time_ns)
{
	const struct notice notice = { file->name, time_ns };

	file->is_void = true;
	write_all(NOTICES, &notice, sizeof(notice));
	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->links[i].file == file)
			drop(keeper, &keeper->links[i]);
}

static void *run_lease_watcher(void *argument)
{
	struct keeper *keeper = argument;
	sigset_t broken;

	sigemptyset(&broken);
	sigaddset(&broken, SIGIO);
	for (;;) {
		struct file *file;
		size_t cursor = 0;

		sigwaitinfo(&broken, NULL);
		pthread_mutex_lock(&keeper->lock);
		while ((file = table__next(&keeper->files, &cursor)))
			if (!file->is_void && !file->lease_error && lease__is_broken(file->fd))
				void_file(keeper, file, now_ns());
		see_to_dropped(keeper);
		pthread_mutex_unlock(&keeper->lock);
	}
	return NULL;
}

static bool has_changed(int fd, struct timespec changed)
{
	struct stat status;

	return fstat(fd, &status) || status.st_ctim.tv_sec != changed.tv_sec ||
	       status.st_ctim.tv_nsec != changed.tv_nsec;
}

/* Leases the file at @path, unless it already has. */
static int hold_file(struct keeper *keeper, const struct order *order, const char *path,
		     struct file **held)
{
	struct file *file = table__get(&keeper->files, order->file);
	int fd;

	if (file && file->is_void)
		return -ESTALE;
	if (file) {
		file->users++;
		*held = file;
		return 0;
	}
	/* On the tracer's own descriptor, the lease would outlast a keeper that was killed. */
	fd = open(path, O_RDONLY | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	file = *held = xcalloc(1, sizeof(*file));
	*file = (struct file){ order->file, fd, lease__take(fd), .users = 1 };
	table__put(&keeper->files, file->name, file);
	if (file->lease_error == -ETXTBSY)
		return -ETXTBSY;
	/* Until now, nothing kept it from being written since the tracer read it. */
	if (has_changed(fd, order->changed))
		void_file(keeper, file, 0);
	return file->is_void ? -ESTALE : 0;
}

static int open_link(const struct order *order, const struct uprobes *uprobes, size_t index)
{
	if (order->kind == ORDER_TIMER)
		return uprobe__open_timer(uprobes->program_fd, order->tid, order->period_ns);
	if (order->kind == ORDER_MULTI_UPROBE)
		return uprobe__open_all(uprobes);
	return uprobe__open_one(uprobes, index, order->uprobe_pmu);
}

static int add_link(struct keeper *keeper, const struct order *order, const struct uprobes *uprobes,
		    size_t index, struct file *file)
{
	struct link *link;
	int fd;

	pthread_mutex_unlock(&keeper->lock);
	fd = open_link(order, uprobes, index);
	pthread_mutex_lock(&keeper->lock);
	if (fd < 0)
		return fd;
	keeper->links = array_grow(keeper->links, keeper->link_count, sizeof(*link));
	link = &keeper->links[keeper->link_count++];
	*link = (struct link){ fd, order->set, file, false };
	if (file)
		file->users++;
	if (!file || !file->is_void)
		return 0;
	drop(keeper, link);
	return -ESTALE;
}

static struct answer attach(struct keeper *keeper, const struct order *order, const int fds[2])
{
	size_t count = order->kind == ORDER_PERF_UPROBES ? order->count : 1;
	char path[32];
	const struct uprobes uprobes = { fds[0],	 order->tid,	    path,
					 order->offsets, order->semaphores, order->count };
	struct answer answer = { 0 };
	struct file *file = NULL;

	/* The kernel leaves out the descriptors that there is no room for. */
	if (fds[order->kind != ORDER_TIMER] < 0)
		return (struct answer){ .error = -EMFILE };
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fds[1]);
	if (order->kind != ORDER_TIMER)
		answer.error = hold_file(keeper, order, path, &file);
	for (size_t i = 0; i < count && !answer.error; i++)
		answer.error = add_link(keeper, order, &uprobes, i, file);
	if (file && !answer.error)
		answer.lease_error = file->lease_error;
	release_file(keeper, file);
	return answer;
}

static struct link *find_link(const struct keeper *keeper, uint64_t set)
{
	for (size_t i = 0; i < keeper->link_count; i++)
		if (keeper->links[i].set == set)
			return &keeper->links[i];
	return NULL;
}

static struct answer obey(struct keeper *keeper, const struct order *order, const int fds[2])
{
	struct link *link;

	if (order->kind == ORDER_CLOSE) {
		while ((link = find_link(keeper, order->set)))
			close_link(keeper, link);
	} else if (order->kind == ORDER_DROP) {
		for (size_t i = 0; i < keeper->link_count; i++)
			if (keeper->links[i].set == order->set)
				drop(keeper, &keeper->links[i]);
	} else {
		return attach(keeper, order, fds);
	}
	return (struct answer){ 0 };
}

/* Returns false once the tracer has gone. */
static bool serve_order(struct keeper *keeper)
{
	int fds[2] = { -1, -1 };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))];
	struct order order;
	struct iovec bytes = { &order, sizeof(order) };
	struct msghdr message = { .msg_iov = &bytes,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const struct cmsghdr *rights;
	struct answer answer;
	ssize_t size;

	pthread_mutex_unlock(&keeper->lock);
	size = recvmsg(ORDERS, &message, 0);
	pthread_mutex_lock(&keeper->lock);
	if (size != sizeof(order))
		return false;
	rights = CMSG_FIRSTHDR(&message);
	if (rights)
		memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
	answer = obey(keeper, &order, fds);
	see_to_dropped(keeper);
	for (size_t i = 0; i < ARRAY_SIZE(fds) && fds[i] >= 0; i++)
		close(fds[i]);
	write_all(ORDERS, &answer, sizeof(answer));
	return true;
}

/* Shells and supervisors stop and kill by process group, and people by name. And whoever reads the
 * tracer's output must see its end when the tracer goes.
 */
static void stand_apart(int orders, int notices)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setpgid(0, 0);
	prctl(PR_SET_NAME, "memscope-keeper");
	notices = fcntl(notices, F_DUPFD, NOTICES + 1);
	dup2(orders, ORDERS);
	dup2(notices, NOTICES);
	closefrom(NOTICES + 1);
}

void keeper__run(int orders, int notices)
{
	struct keeper keeper = { .lock = PTHREAD_MUTEX_INITIALIZER,
				 .closed = PTHREAD_COND_INITIALIZER };

	stand_apart(orders, notices);
	if (!start_thread(run_lease_watcher, &keeper))
		_exit(1);
	pthread_mutex_lock(&keeper.lock);
	while (serve_order(&keeper))
		;
	for (size_t i = 0; i < keeper.link_count; i++)
		drop(&keeper, &keeper.links[i]);
	close_dropped(&keeper);
	while (keeper.closers)
		pthread_cond_wait(&keeper.closed, &keeper.lock);
	_exit(0);
}
