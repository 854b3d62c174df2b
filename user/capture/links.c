#include "capture/links.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/module.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

struct linker {
	pid_t keeper; /* 0 if there is none */
	int orders, notices;
	uint64_t last_set;
	bool has_warned;
};

static int start_keeper(struct linker *linker)
{
	int orders[2], notices[2] = { -1, -1 }, err;
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders))
		return -errno;
	pid = pipe2(notices, O_CLOEXEC | O_NONBLOCK) ? -1 : fork();
	if (!pid)
		keeper__run(orders[1], notices[1]);
	err = pid < 0 ? -errno : 0;
	close(orders[1]);
	close(notices[1]);
	if (err) {
		close(orders[0]);
		close(notices[0]);
		return err;
	}
	linker->keeper = pid;
	linker->orders = orders[0];
	linker->notices = notices[0];
	return 0;
}

static void stop_keeper(struct linker *linker)
{
	if (!linker->keeper)
		return;
	close(linker->orders);
	close(linker->notices);
	while (waitpid(linker->keeper, NULL, 0) < 0 && errno == EINTR)
		;
	linker->keeper = 0;
	linker->orders = linker->notices = -1;
}

int linker__new(struct linker **result)
{
	struct linker *linker = xcalloc(1, sizeof(*linker));
	int err = start_keeper(linker);

	if (err)
		free(linker);
	else
		*result = linker;
	return err;
}

void linker__free(struct linker *linker)
{
	if (linker)
		stop_keeper(linker);
	free(linker);
}

pid_t linker__keeper_pid(const struct linker *linker)
{
	return linker->keeper;
}

bool linker__next_notice(struct linker *linker, struct notice *notice)
{
	ssize_t size = read(linker->notices, notice, sizeof(*notice));

	if (size)
		return size > 0;
	*notice = (struct notice){ EVERY_FILE, now_ns() };
	log_line("pid %d, which held the probes, was killed; placing them again", linker->keeper);
	stop_keeper(linker);
	start_keeper(linker);
	return true;
}

static struct answer ask(struct linker *linker, struct order *order, const int *fds, size_t count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(*fds))] = { 0 };
	struct iovec bytes = { order, sizeof(*order) };
	struct msghdr message = { .msg_iov = &bytes, .msg_iovlen = 1 };
	struct answer answer;

	if (count) {
		struct cmsghdr *rights = (struct cmsghdr *)control;

		*rights =
			(struct cmsghdr){ CMSG_LEN(count * sizeof(*fds)), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(rights), fds, count * sizeof(*fds));
		message.msg_control = control;
		message.msg_controllen = CMSG_SPACE(count * sizeof(*fds));
	}
	if (TEMP_FAILURE_RETRY(sendmsg(linker->orders, &message, MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(read(linker->orders, &answer, sizeof(answer))) != sizeof(answer))
		return (struct answer){ .error = -ECHILD };
	return answer;
}

bool anchor__uses_multi(const struct anchor *anchor)
{
	return anchor->kernel->multi_uprobe && anchor->tid == anchor->pid;
}

static struct answer add(struct links *links, const struct anchor *anchor, struct order *order,
			 const int *fds, size_t count)
{
	/* To the kernel, no PID means every process on the machine. */
	if (anchor->tid <= 0)
		return (struct answer){ .error = -ESRCH };
	if (!links->set)
		*links = (struct links){ anchor->linker, ++anchor->linker->last_set };
	order->set = links->set;
	order->tid = anchor->tid;
	return ask(links->linker, order, fds, count);
}

static void warn_of_no_lease(struct linker *linker, const struct module *module, int err)
{
	struct statvfs mount;

	if (linker->has_warned ||
	    (!fstatvfs(module__fd(module), &mount) && mount.f_flag & ST_RDONLY))
		return;
	linker->has_warned = true;
	log_line("cannot hold up writers of %s (%s); do not overwrite it in place while tracing",
		 module__path(module),
		 err == -EACCES ? "that takes CAP_LEASE" : "its file system grants no lease");
}

int links__attach(struct links *links, const struct anchor *anchor,
		  const struct link_request *request)
{
	const int fds[] = { request->program_fd, module__fd(request->module) };
	struct order order = {
		.kind = anchor__uses_multi(anchor) ? ORDER_MULTI_UPROBE : ORDER_PERF_UPROBES,
		.uprobe_pmu = anchor->kernel->uprobe_pmu,
		.file = module__id(request->module),
		.changed = module__change_time(request->module),
	};
	struct answer answer = { 0 };

	for (size_t done = 0; done < request->count && !answer.error; done += order.count) {
		order.count = MIN(request->count - done, MAX_ORDERED_PROBES);
		for (size_t i = 0; i < order.count; i++) {
			order.offsets[i] = request->offsets[done + i];
			order.semaphores[i] =
				request->semaphores ? request->semaphores[done + i] : 0;
		}
		answer = add(links, anchor, &order, fds, ARRAY_SIZE(fds));
	}
	if (answer.lease_error)
		warn_of_no_lease(anchor->linker, request->module, answer.lease_error);
	return answer.error;
}

int links__start_timer(struct links *links, const struct anchor *anchor, int program_fd,
		       uint64_t period_ns)
{
	struct order order = { ORDER_TIMER, .period_ns = period_ns };

	return add(links, anchor, &order, &program_fd, 1).error;
}

static void remove_links(struct links *links, enum order_kind how)
{
	struct order order = { how, .set = links->set };

	if (links->set)
		ask(links->linker, &order, NULL, 0);
	*links = (struct links){ 0 };
}

void links__drop(struct links *links)
{
	remove_links(links, ORDER_DROP);
}

void links__close(struct links *links)
{
	remove_links(links, ORDER_CLOSE);
}
