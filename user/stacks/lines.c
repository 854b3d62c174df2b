#include "stacks/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stacks/dwarf_lines.h"
#include "target/debug_file.h"
#include "target/elf_file.h"
#include "target/proc_file.h"
#include "util/mem.h"
#include "util/table.h"

#define DEFAULT_MEMORY (4096 * MIB)
#define MAX_CPU_SECONDS 30
#define MAX_NAME_SIZE 1024
#define IDLE_MS 5000
#define READER_NAME "memscope-lines"

struct lines {
	uint64_t id;
	const struct elf_file *file;
	struct elf_file *shared;
	bool is_unreadable;
};

/* It comes with the file's descriptor, and that of the shared part if there is one. */
struct request {
	uint64_t id, address, depth;
};

union descriptors {
	struct cmsghdr header;
	char tracee[CMSG_SPACE(2 * sizeof(int))];
};

struct reply {
	uint32_t line;
	char inlined[MAX_NAME_SIZE]; /* empty if it is not */
	char path[2 * PATH_MAX + 2]; /* empty if there is none */
};

static struct {
	pid_t pid; /* 0 if none was started */
	int socket;
	uint64_t max_memory, last_id;
	size_t users;
} reader = { .max_memory = DEFAULT_MEMORY };

void lines__limit_memory(uint64_t bytes)
{
	reader.max_memory = bytes;
}

/* @allowance comes on top of what the program has taken to start. */
static bool limit_self(uint64_t allowance)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	const struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	const char *data;
	char *status;

	if (proc_file__read_task(getpid(), "status", &status))
		return false;
	data = strstr(status, "\nVmData:");
	allowance += data ? strtoull(data + strlen("\nVmData:"), NULL, 10) << 10 : 0;
	free(status);
	/* Each call fails only where the limit is lower already. */
	setrlimit(RLIMIT_DATA, &(struct rlimit){ allowance, allowance });
	setrlimit(RLIMIT_CPU, &(struct rlimit){ MAX_CPU_SECONDS, MAX_CPU_SECONDS });
	return !prctl(PR_SET_NAME, READER_NAME) && !prctl(PR_SET_DUMPABLE, 0) &&
	       !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !syscall(SYS_capset, &header, none);
}

/* Takes the descriptors. Nothing is ever freed: the reader's exit does that. */
static struct dwarf_lines *open_lines(const int fds[2])
{
	struct elf_file *file, *shared = NULL;

	if (elf_file__map(fds[0], &file) || (fds[1] >= 0 && elf_file__map(fds[1], &shared)))
		return NULL;
	return dwarf_lines__new(file, shared);
}

/* Returns false to end the reader, as it must when a file does not fit beside the others. */
static bool answer(int socket, struct table *files)
{
	struct request request;
	union descriptors control;
	struct iovec part = { &request, sizeof(request) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	struct reply reply = { 0 };
	struct dwarf_lines *lines;
	int fds[2] = { -1, -1 };
	const char *inlined;
	char *path;

	if (recvmsg(socket, &message, 0) != sizeof(request) || !CMSG_FIRSTHDR(&message))
		return false;
	memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	lines = table__get(files, request.id);
	for (size_t i = 0; lines && i < ARRAY_SIZE(fds) && fds[i] >= 0; i++)
		close(fds[i]);
	lines = lines ?: open_lines(fds);
	if (!lines)
		return false;
	table__put(files, request.id, lines);
	path = dwarf_lines__find(lines, request.address, (uint32_t)request.depth, &reply.line,
				 &inlined);
	snprintf(reply.inlined, sizeof(reply.inlined), "%s", inlined ?: "");
	snprintf(reply.path, sizeof(reply.path), "%s", path ?: "");
	free(path);
	return send(socket, &reply, offsetof(struct reply, path) + strlen(reply.path),
		    MSG_NOSIGNAL) > 0;
}

/* The reader is this program, run anew: a fork would keep a copy of all our memory, secrets
 * included. As a constructor, this serves any program that is linked with it.
 */
static __attribute__((constructor)) void serve_if_reader(int argc, char **argv)
{
	struct pollfd ready = { STDIN_FILENO, POLLIN, 0 };
	struct table files = { 0 };

	if (argc != 2 || strcmp(argv[0], READER_NAME) != 0)
		return;
	/* Its last words, at a limit, go nowhere. */
	close_range(STDOUT_FILENO, ~0U, 0);
	if (limit_self(strtoull(argv[1], NULL, 10)))
		while (poll(&ready, 1, IDLE_MS) > 0 && answer(ready.fd, &files))
			;
	_exit(0);
}

static void stop_reader(void)
{
	if (!reader.pid)
		return;
	close(reader.socket);
	kill(reader.pid, SIGKILL);
	while (waitpid(reader.pid, NULL, 0) < 0 && errno == EINTR)
		;
	reader.pid = 0;
}

void lines__reap(void)
{
	if (!reader.pid || waitpid(reader.pid, NULL, WNOHANG) <= 0)
		return;
	close(reader.socket);
	reader.pid = 0;
}

static bool start_reader(void)
{
	char name[] = READER_NAME, allowance[24];
	posix_spawn_file_actions_t actions;
	int ends[2], err;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return false;
	snprintf(allowance, sizeof(allowance), "%" PRIu64, reader.max_memory);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
	err = posix_spawn(&reader.pid, "/proc/self/exe", &actions, NULL,
			  (char *[]){ name, allowance, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	reader.socket = ends[0];
	if (err) {
		close(reader.socket);
		reader.pid = 0;
	}
	return !err;
}

/* Returns false, with no reader left, if that has ended. */
static bool ask(const struct lines *lines, uint64_t address, uint32_t depth, struct reply *reply)
{
	const int fds[] = { lines->file->fd, lines->shared ? lines->shared->fd : -1 };
	size_t size = lines->shared ? sizeof(fds) : sizeof(*fds);
	struct request request = { lines->id, address, depth };
	union descriptors control = { .tracee = { 0 } };
	struct iovec part = { &request, sizeof(request) };
	const struct msghdr message = { .msg_iov = &part,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = CMSG_SPACE(size) };

	control.header.cmsg_len = CMSG_LEN(size);
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), fds, size);
	*reply = (struct reply){ 0 };
	if (sendmsg(reader.socket, &message, MSG_NOSIGNAL) > 0 &&
	    TEMP_FAILURE_RETRY(recv(reader.socket, reply, sizeof(*reply) - 1, 0)) > 0)
		return true;
	stop_reader();
	return false;
}

/* The section holds a path, and after its NUL a build ID. */
static struct elf_file *find_shared_part(const struct module *module, const struct elf_file *file)
{
	char link[PATH_MAX];
	GElf_Shdr header;
	size_t length;

	if (!elf_file__section(file, ".gnu_debugaltlink", &header) ||
	    header.sh_size > sizeof(link) ||
	    elf_file__read(file, header.sh_offset, link, header.sh_size))
		return NULL;
	length = strnlen(link, header.sh_size) + 1;
	return length < header.sh_size ? debug_file__find_shared(module, link, link + length,
								 header.sh_size - length) :
					 NULL;
}

struct lines *lines__new(const struct module *module, const struct elf_file *file)
{
	struct lines *lines;
	GElf_Shdr header;

	if (!elf_file__section(file, ".debug_line", &header) &&
	    !elf_file__section(file, ".zdebug_line", &header))
		return NULL;
	lines = xcalloc(1, sizeof(*lines));
	*lines = (struct lines){ ++reader.last_id, file, .shared = find_shared_part(module, file) };
	reader.users++;
	return lines;
}

void lines__free(struct lines *lines)
{
	if (!lines)
		return;
	if (!--reader.users)
		stop_reader();
	elf_file__close(lines->shared);
	free(lines);
}

char *lines__find(struct lines *lines, uint64_t address, uint32_t depth, uint32_t *line,
		  char **inlined)
{
	struct reply reply;

	*inlined = NULL;
	if (lines->is_unreadable)
		return NULL;
	/* An old reader may have been idle, or full of other files. A new one has no such excuse.
	 */
	if (!reader.pid || !ask(lines, address, depth, &reply)) {
		if (!start_reader())
			return NULL;
		lines->is_unreadable = !ask(lines, address, depth, &reply);
	}
	if (lines->is_unreadable || !reply.path[0])
		return NULL;
	*line = reply.line;
	reply.inlined[sizeof(reply.inlined) - 1] = '\0';
	*inlined = reply.inlined[0] ? xstrdup(reply.inlined) : NULL;
	return xstrdup(reply.path);
}
