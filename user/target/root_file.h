#pragma once

/* Opens a regular file for reading, without leaving the directory @root_fd; or on the host if that
 * is -1. Returns -1 on failure.
 */
int root_file__open(int root_fd, const char *path);
