#include "providers/cuda_driver.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "target/gpus.h"
#include "target/nvml.h"
#include "target/proc.h"
#include "util/mem.h"

#define CUDA_ERROR_OUT_OF_MEMORY 2
#define OF_DRIVER                                                \
	.driver = &cuda_driver, .no_memory_codes = (const int[]) \
	{                                                        \
		CUDA_ERROR_OUT_OF_MEMORY, 0                      \
	}

struct keyspace cuda_memory_keys = { "cuda", .is_sampled = true, .holds_pools = true, OF_DRIVER };
struct keyspace cuda_handles_keys = { "cuda-physical", OF_DRIVER };
struct keyspace cuda_registered_keys = { "cuda-registered", OF_DRIVER };

const struct type cuda_type = { .name = "CUDA", .role = ROLE_DRIVER };

static void read_numbers(struct call_reader *reader, const struct driver_client *client,
			 char *const *environment)
{
	int root_fd = environment ? proc__open_root(client->tid) : -1;

	if (root_fd < 0)
		return;
	reader->has_one_device =
		gpus__read_device_ids(client->proc_root, root_fd, environment,
				      call_reader__add_device_ids(reader, &cuda_driver)) == 1;
	close(root_fd);
}

/* The process's own number for @gpu, or -1. */
static int device_of(struct call_reader *reader, const struct driver_client *client,
		     const struct nvml_gpu *gpu)
{
	const struct device_ids *ids = call_reader__device_ids(reader, &cuda_driver);
	int host_id = gpus__host_id(client->proc_root, gpu->uuid);

	for (int device = 0; ids && device < MAX_DEVICES; device++)
		if (ids->host[device] == (host_id < 0 ? (int)gpu->index : host_id))
			return device;
	/* Its only device is known by number, or not at all. */
	if (reader->has_one_device && ids && ids->host[0] < 0)
		return 0;
	/* Without the driver's files or CUDA_VISIBLE_DEVICES, nothing has renumbered them. */
	return host_id < 0 && (!ids || ids->host[0] < 0) ? (int)gpu->index : -1;
}

/* Older drivers give pids of the initial namespace, and newer ones those of whoever asks. */
static uint32_t pid_in(const struct nvml_report *report, const struct driver_client *client)
{
	for (size_t i = 0; i < report->user_count; i++)
		if (report->users[i].pid == (uint32_t)client->host_pid)
			return (uint32_t)client->host_pid;
	return (uint32_t)client->pid;
}

static int read_totals(struct call_reader *reader, const struct driver_client *client,
		       struct driver_usage *usage)
{
	const struct nvml_report *report;
	int err = nvml__read(&report), found = -ENOENT;
	uint32_t pid = err ? 0 : pid_in(report, client);

	for (size_t i = 0; !err && i < report->user_count; i++) {
		const struct nvml_user *user = &report->users[i];
		int device =
			user->pid == pid ? device_of(reader, client, &report->gpus[user->gpu]) : 0;

		if (user->pid != pid)
			continue;
		if (device < 0 || user->bytes > MAX_BYTES)
			return -ENODATA;
		usage->listed[device] = true;
		usage->bytes[device] += user->bytes;
		usage->capacity[device] = report->gpus[user->gpu].capacity;
		usage->used[device] = report->gpus[user->gpu].used;
		found = 0;
	}
	return err ?: found;
}

static struct device_share *list_others(struct call_reader *reader,
					const struct driver_client *client, int device,
					size_t *count)
{
	struct device_share *others = xcalloc(NVML_MAX_USERS, sizeof(*others));
	const struct nvml_report *report;

	*count = 0;
	if (nvml__read(&report))
		return others;
	for (uint32_t gpu = 0, pid = pid_in(report, client); gpu < report->gpu_count; gpu++) {
		if (device_of(reader, client, &report->gpus[gpu]) != device)
			continue;
		for (const struct nvml_user *user = report->users;
		     user < report->users + report->user_count; user++)
			if (user->gpu == gpu && user->pid != pid && user->bytes <= MAX_BYTES)
				others[(*count)++] =
					(struct device_share){ (pid_t)user->pid, user->bytes };
	}
	return others;
}

/* Managed memory moves between the host and the devices, and is charged to no process. */
static uint64_t charge(const struct block *block)
{
	return strcmp(block->kind->space, "uvm") != 0 ? block__bytes(block) : 0;
}

const struct driver cuda_driver = {
	.type = &cuda_type,
	.read_numbers = read_numbers,
	.read_totals = read_totals,
	.totals_advice =
		"it comes from libnvidia-ml.so.1 (driver 510 or later): run the tracer where nvidia-smi lists the process",
	.list_others = list_others,
	.charge = charge,
};
