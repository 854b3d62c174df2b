#include "cli/child.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/log.h"

#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNAL_BASE 128

static void run(int gate, char *const *argv, bool keep_off_stdout)
{
	char go;
	int err;

	/* If the tracer is killed while it holds us stopped, this lets us run on. Without it, BPF
	 * holds nothing.
	 */
	prctl(PR_SET_PDEATHSIG, SIGCONT);
	if (read(gate, &go, 1) != 1)
		_exit(1);
	if (keep_off_stdout)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	execvp(argv[0], argv);
	err = errno;
	send(gate, &err, sizeof(err), MSG_NOSIGNAL);
	_exit(err == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

int child__fork(struct child *child, char *const *argv, bool keep_off_stdout)
{
	int ends[2], err;
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	pid = fork();
	err = -errno;
	if (!pid) {
		close(ends[0]);
		run(ends[1], argv, keep_off_stdout);
	}
	close(ends[1]);
	if (pid < 0) {
		close(ends[0]);
		return err;
	}
	*child = (struct child){ pid, argv[0], ends[0] };
	return 0;
}

static void close_gate(struct child *child)
{
	if (child->gate >= 0)
		close(child->gate);
	child->gate = -1;
}

int child__start(struct child *child)
{
	int err = 0;

	/* A successful exec closes the other end before the child is first held. */
	if (send(child->gate, "", 1, MSG_NOSIGNAL) < 0 || read(child->gate, &err, sizeof(err)) < 0)
		err = errno;
	close_gate(child);
	if (err)
		log_line("cannot run %s (%s); %s", child->name, strerror(err),
			 err == ENOENT ? "check the name, and PATH under sudo" :
					 "give an executable file, or put its interpreter first");
	return -err;
}

void child__forward(const struct child *child, int signal, int code)
{
	if (child->pid && code != SI_KERNEL)
		kill(child->pid, signal);
}

int child__wait(struct child *child, int signal_fd)
{
	struct signalfd_siginfo info;
	int status = 0;

	close_gate(child);
	while (!waitpid(child->pid, &status, signal_fd < 0 ? 0 : WNOHANG)) {
		if (read(signal_fd, &info, sizeof(info)) == sizeof(info) &&
		    info.ssi_signo != SIGCHLD && info.ssi_signo != SIGUSR1)
			child__forward(child, (int)info.ssi_signo, info.ssi_code);
	}
	return WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}
