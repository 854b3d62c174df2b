#pragma once

#include <stddef.h>

/* Writes everything, waiting if it has to: an inherited descriptor may be non-blocking. */
int write_all(int fd, const void *data, size_t size);
