#include "inspect/host.h"

#include <stdlib.h>
#include <string.h>

#include "target/proc.h"
#include "util/mem.h"

struct host_memory {
	uint64_t resident_bytes;
};

struct host_memory *host_memory__take(pid_t pid, const struct inspection *inspection,
				      const atomic_bool *cancel)
{
	struct host_memory host;
	pid_t tid;

	(void)inspection;
	if (*cancel || proc__live_thread(pid, &tid) || proc__rss(tid, &host.resident_bytes))
		return NULL;
	return memcpy(xcalloc(1, sizeof(host)), &host, sizeof(host));
}

void host_memory__publish(const struct host_memory *host, struct stream *stream,
			  struct process *process)
{
	struct attrs attrs = { 0 };

	attrs__unsigned(&attrs, "bytes", host->resident_bytes);
	stream__reading(stream, (struct reading){ READING_TOTAL, process, .device = NO_DEVICE,
						  .attrs = attrs__list(&attrs) });
}

void host_memory__free(struct host_memory *host)
{
	free(host);
}
