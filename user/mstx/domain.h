/* Domains, one per name. They last as long as the process, so a probe can always give the name. */
#pragma once

#include <stdbool.h>

struct domain {
	const char *name; /* NULL for the default domain */
	/* Its users leave a batch's heap and handle array uninitialised, and release no heap. */
	bool ignores_handles;
	void *_Atomic peer_handle;
};

/* Returns a handle. NULL, the default domain's, is also the answer when there is no room. */
void *domain__create(const char *name);

/* Returns NULL for a handle that this library did not give out. */
struct domain *domain__from_handle(void *handle);
