#include "capture/shelter.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/mem.h"

#define STACK_SIZE (64UL * 1024)

/* A new process copies every descriptor. None of those copies may become a link's last. */
static pthread_mutex_t copying = PTHREAD_MUTEX_INITIALIZER;

struct handover {
	int link, socket;
};

/* Holds the link alone, and releases it by exiting: no signal reaches a process that has begun to.
 * It runs beside the thread whose thread-local storage it has, so it makes only bare system calls.
 */
static int hold_and_exit(void *argument)
{
	const struct handover *fds = argument;
	unsigned int low = fds->link < fds->socket ? fds->link : fds->socket;
	unsigned int high = fds->link < fds->socket ? fds->socket : fds->link;
	char byte = 0;

	if (low)
		syscall(SYS_close_range, 0, low - 1, 0);
	if (high - low > 1)
		syscall(SYS_close_range, low + 1, high - 1, 0);
	if (!syscall(SYS_close_range, high + 1, ~0U, 0) &&
	    syscall(SYS_sendto, fds->socket, &byte, 1, MSG_NOSIGNAL, NULL, 0) == 1)
		syscall(SYS_read, fds->socket, &byte, 1);
	return (int)syscall(SYS_exit_group, 0);
}

void shelter__close(int fd)
{
	char *stack = xcalloc(STACK_SIZE, 1), byte;
	struct handover fds = { fd, -1 };
	pid_t pid = -1;
	int ends[2];

	pthread_mutex_lock(&copying);
	if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		fds.socket = ends[1];
		pid = clone(hold_and_exit, stack + STACK_SIZE, CLONE_VM, &fds);
		close(ends[1]);
		while (read(ends[0], &byte, 1) < 0 && errno == EINTR)
			;
	}
	close(fd);
	if (fds.socket >= 0)
		close(ends[0]);
	pthread_mutex_unlock(&copying);
	if (pid > 0)
		waitpid(pid, NULL, __WCLONE);
	free(stack);
}
