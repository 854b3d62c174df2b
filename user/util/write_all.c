#include "util/write_all.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

int write_all(int fd, const void *data, size_t size)
{
	struct pollfd writable = { .fd = fd, .events = POLLOUT };
	const char *next = data;

	while (size) {
		ssize_t written = write(fd, next, size);

		if (written > 0) {
			next += written;
			size -= written;
		} else if (written == 0) {
			return -EIO;
		} else if (errno == EAGAIN) {
			poll(&writable, 1, -1);
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}
