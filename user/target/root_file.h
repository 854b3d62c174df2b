/* Opens files that a target chose. Opening a FIFO blocks, and opening a device can act on it, so a
 * file is first pinned with O_PATH, and opened for reading only if it is regular.
 */
#pragma once

/* Never leaves the directory @root_fd; looks on the host if that is -1. */
int root_file__open(int root_fd, const char *path);
/* Takes the O_PATH descriptor @pinned. Returns -ENODEV unless the file is regular and has a size,
 * which those of /proc lack.
 */
int root_file__open_pinned(int pinned);
