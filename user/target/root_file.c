#include "target/root_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int root_file__open_pinned(int pinned)
{
	struct stat status;
	char path[32];
	int fd = -ENODEV;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", pinned);
	if (!fstat(pinned, &status) && S_ISREG(status.st_mode) && status.st_size > 0) {
		/* Without O_NONBLOCK, a lease on the file would hold the tracer up. */
		fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
		fd = fd < 0 ? -errno : fd;
	}
	close(pinned);
	return fd;
}

int root_file__open(int root_fd, const char *path)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
	};
	int pinned = root_fd < 0 ? open(path, O_PATH | O_CLOEXEC) :
				   syscall(SYS_openat2, root_fd, path, &how, sizeof(how));

	return pinned < 0 ? -errno : root_file__open_pinned(pinned);
}
