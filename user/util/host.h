/* The name by which traces and profiles know this host. */
#pragma once

#include <stdlib.h>
#include <sys/utsname.h>

/* In a container the kernel's name is the container's, so MEMSCOPE_HOST can give the node's. */
static inline const char *host_name(const struct utsname *system)
{
	const char *given = getenv("MEMSCOPE_HOST");

	return given && *given ? given : system->nodename;
}
