#include "target/proc_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/mem.h"

#define FIRST_CAPACITY 4096
#define MAX_CAPACITY (16 << 20)

static int read_to_end(int fd, char **text)
{
	size_t capacity = FIRST_CAPACITY, size = 0;
	char *buffer = xreallocarray(NULL, capacity, 1);
	ssize_t got;

	while ((got = read(fd, buffer + size, capacity - size))) {
		int err = got < 0 ? -errno : 0;

		if (err == -EINTR)
			continue;
		if (!err && size + got == MAX_CAPACITY)
			err = -EFBIG;
		if (err) {
			free(buffer);
			return err;
		}
		size += got;
		if (size == capacity) {
			capacity *= 2;
			buffer = xreallocarray(buffer, capacity, 1);
		}
	}
	buffer[size] = '\0';
	*text = buffer;
	return 0;
}

int proc_file__read(const char *path, char **text)
{
	/* Under --proc-root this may be any kind of file, and a FIFO must not hang the tracer. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int err;

	if (fd < 0)
		return -errno;
	err = read_to_end(fd, text);
	close(fd);
	return err;
}

bool proc_file__find_number(const char *text, const char *key, uint64_t *number)
{
	const size_t length = strlen(key);

	for (const char *at = text; (at = strstr(at, key)); at += length) {
		if ((at == text || at[-1] == '\n') && (at[length] == ' ' || at[length] == ':')) {
			*number = strtoull(at + length + 1, NULL, 10);
			return true;
		}
	}
	return false;
}

int proc_file__task_error(int error_number)
{
	return error_number == ENOENT ? -ESRCH : -error_number;
}

int proc_file__read_task(pid_t tid, const char *name, char **text)
{
	char path[96];

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	return proc_file__task_error(-proc_file__read(path, text));
}

pid_t proc_file__parse_id(const char *name)
{
	char *end;
	long id = strtol(name, &end, 10);

	return *end || id < 0 || id > INT_MAX ? 0 : (pid_t)id;
}

int proc_file__read_stat(pid_t pid, pid_t tid, struct task_stat *stat)
{
	char name[32], *text = NULL;
	const char *fields;
	int err;

	/* The process's own stat file adds up all its threads, which is slow for a large one. */
	snprintf(name, sizeof(name), "task/%d/stat", tid);
	err = proc_file__read_task(pid, name, &text);
	if (err)
		return err;

	/* The name before it may hold anything, parentheses and newlines included. */
	fields = text ? strrchr(text, ')') : NULL;
	if (!fields ||
	    sscanf(fields,
		   ") %*c %d %*s %*s %*s %*s %u"
		   " %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu"
		   " %*s %*s %*s %*s %llu",
		   &stat->parent, &stat->flags, &stat->virtual_size, &stat->stack_start) != 4)
		err = -EBADMSG;
	free(text);
	return err;
}
