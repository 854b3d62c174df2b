#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "target/proc.h"
#include "util/mem.h"

#define MAX_ENVIRONMENT_BYTES (1L << 20)

int proc__read_memory(pid_t tid, uint64_t address, void *buffer, size_t size)
{
	const struct iovec local = { buffer, size }, remote = { (void *)(uintptr_t)address, size };
	ssize_t count = process_vm_readv(tid, &local, 1, &remote, 1, 0);

	if (count < 0)
		return -errno;
	return (size_t)count == size ? 0 : -EFAULT;
}

char *proc__environment_value(pid_t tid, const char *name)
{
	char path[32], *all = xcalloc(MAX_ENVIRONMENT_BYTES + 1, 1), *value = NULL;
	size_t length = strlen(name);
	ssize_t size;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/environ", tid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? 0 : read(fd, all, MAX_ENVIRONMENT_BYTES);
	for (ssize_t at = 0; at < size && !value; at += (ssize_t)strlen(all + at) + 1)
		if (!strncmp(all + at, name, length) && all[at + length] == '=')
			value = xstrdup(all + at + length + 1);
	if (fd >= 0)
		close(fd);
	free(all);
	return value;
}
