#include "providers/devices.h"

#include <unistd.h>

#include "providers/ascend_decode.h"
#include "providers/torch_cuda.h"
#include "target/environment.h"
#include "target/gpus.h"
#include "target/proc.h"
#include "util/mem.h"

bool devices__have_books(const struct feed *feed)
{
	return feed__has(feed, &ascend_provider);
}

const char *devices__memory_type(const struct feed *feed)
{
	return feed__has(feed, &cuda_provider) && !devices__have_books(feed) ? "CUDA" :
									       ASCEND_DEVICE_TYPE;
}

static struct device_ids *ids_in(struct device_ids **slot)
{
	return *slot = *slot ?: xcalloc(1, sizeof(**slot));
}

void devices__read_numbers(struct feed *feed, const char *proc_root, pid_t tid)
{
	bool has_gpus = feed__has(feed, &cuda_provider);
	char **environment;
	int root_fd;

	if (!has_gpus && !devices__have_books(feed))
		return;
	environment = environment__read(tid);
	root_fd = proc__open_root(tid);
	if (devices__have_books(feed) && (environment || !feed->npu_ids)) {
		feed__set_visible_devices(
			feed, environment__get(environment, "ASCEND_RT_VISIBLE_DEVICES") ?: "");
		uda__read_device_ids(proc_root, tid, ids_in(&feed->npu_ids));
	}
	if (has_gpus && environment && root_fd >= 0) {
		feed->has_one_gpu = gpus__read_device_ids(proc_root, root_fd, environment,
							  ids_in(&feed->gpu_ids)) == 1;
		torch_cuda__note_environment(feed, environment);
	}
	if (root_fd >= 0)
		close(root_fd);
	environment__free(environment);
}

int devices__read_usage(struct feed *feed, const char *proc_root, pid_t tid, pid_t host_pid,
			struct driver_usage *usage)
{
	uda__read_device_ids(proc_root, tid, ids_in(&feed->npu_ids));
	return svm__read_usage(proc_root, host_pid, feed->npu_ids, usage);
}
