/* A read lease makes whoever opens a file for writing wait until it is given up, or until
 * fs.lease-break-time has passed. The kernel tells the process that took it with SIGIO.
 */
#pragma once

#include <stdbool.h>

/* Returns -ETXTBSY if the file is open for writing, -EACCES if it takes CAP_LEASE, and another
 * error if its file system has no leases.
 */
int lease__take(int fd);
/* Whether a writer has come. */
bool lease__is_broken(int fd);
void lease__give_up(int fd);
