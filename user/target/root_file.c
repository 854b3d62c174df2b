#include "target/root_file.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Opening a FIFO blocks, and opening a device has effects, so the type is checked first. */
int root_file__open(int root_fd, const char *path)
{
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC,
		.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS,
	};
	struct stat status;
	char name[32];
	int handle, fd = -1;

	if (root_fd < 0)
		handle = open(path, O_PATH | O_CLOEXEC);
	else
		handle = syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
	if (handle < 0)
		return -1;
	if (fstat(handle, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0) {
		snprintf(name, sizeof(name), "/proc/self/fd/%d", handle);
		fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	}
	close(handle);
	return fd;
}
