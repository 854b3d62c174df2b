#include "target/nvml.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/mem.h"
#include "util/write_all.h"

/* A total is set against the blocks of the same moment, so it is waited for, but not for long. */
#define PATIENCE_MS 250
/* The processes of one sweep share a report. */
#define FRESH_NS (5 * NS_PER_MS)
/* A driver may be installed, or come back, while an agent runs. */
#define RESTART_NS (60 * NS_PER_SECOND)

__asm__(".pushsection .rodata\n"
	"nvml_program: .incbin \"" NVML_PROGRAM "\"\n"
	"nvml_program_end:\n"
	".popsection");
extern const char nvml_program[], nvml_program_end[];

/* There is one driver on a machine, so one program serves all. It ends when its socket closes. */
static struct {
	pid_t pid; /* 0 unless it runs */
	int socket;
	bool is_late; /* it owes an answer, which will be stale */
	uint64_t failed_ns, read_ns;
	struct nvml_report report;
} asker;

static void run_program(int socket, char *const *environment)
{
	char name[] = "memscope-nvml";
	int program, null;

	/* It must not keep the probes, the trace or a terminal alive. */
	dup2(socket, STDIN_FILENO);
	fcntl(STDIN_FILENO, F_SETFD, 0);
	closefrom(STDOUT_FILENO);
	null = open("/dev/null", O_WRONLY);
	dup2(null, STDERR_FILENO);
	program = memfd_create(name, MFD_CLOEXEC);
	if (!write_all(program, nvml_program, (size_t)(nvml_program_end - nvml_program)))
		fexecve(program, (char *[]){ name, NULL }, environment);
	_exit(1);
}

static int start(void)
{
	char preload[] = "LD_PRELOAD=libnvidia-ml.so.1";
	char *path;
	int sockets[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
		return -errno;
	path = xasprintf("LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH") ?: "");
	asker.pid = fork();
	if (!asker.pid)
		run_program(sockets[1], (char *[]){ preload, path, NULL });
	free(path);
	close(sockets[1]);
	asker.socket = sockets[0];
	asker.is_late = false;
	if (asker.pid > 0)
		return 0;
	close(asker.socket);
	asker.pid = 0;
	return -EAGAIN;
}

static int receive(int patience_ms)
{
	struct pollfd ready = { asker.socket, POLLIN, 0 };
	struct nvml_report *report = &asker.report;

	asker.is_late = poll(&ready, 1, patience_ms) <= 0;
	if (asker.is_late)
		return -ETIMEDOUT;
	if (recv(asker.socket, report, sizeof(*report), 0) == sizeof(*report))
		return 0;
	close(asker.socket);
	kill(asker.pid, SIGKILL);
	waitpid(asker.pid, NULL, 0);
	asker.pid = 0;
	asker.failed_ns = now_ns();
	return -ENOSYS;
}

int nvml__read(const struct nvml_report **report)
{
	int err = 0;

	*report = &asker.report;
	if (now_ns() - asker.read_ns < FRESH_NS)
		return 0;
	if (!asker.pid)
		err = asker.failed_ns && now_ns() - asker.failed_ns < RESTART_NS ? -ENOSYS :
										   start();
	else if (asker.is_late)
		err = receive(0);
	if (err)
		return err;
	send(asker.socket, "", 1, MSG_NOSIGNAL);
	err = receive(PATIENCE_MS);
	if (!err)
		asker.read_ns = now_ns();
	return err;
}
