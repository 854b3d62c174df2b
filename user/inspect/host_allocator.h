/* Tells the mappings of jemalloc, tcmalloc and mimalloc from those that the program made itself. */
#pragma once

#include "inspect/host_split.h"

/* The name of the process's malloc, which is static, or NULL if it is none that is known. */
const char *allocator__identify(const struct host_split *split);
/* Gives the pages of an allocator other than glibc's to their part. False if they cannot be told.
 * @may_read_smaps says whether the kernel may be asked about each mapping.
 */
bool allocator__take_pages(struct host_split *split, const char *allocator, pid_t tid,
			   bool may_read_smaps);
