/* The program that asks NVML; see nvml.h. It must start on any system that has the library, so it
 * does without the C library's start-up code, which would tie it to the version that built it.
 * NVML comes through LD_PRELOAD, and its functions are NULL if it is missing.
 */
#include <stddef.h>
#include <unistd.h>

#include "target/nvml.h"

/* nvmlMemory_t and nvmlProcessInfo_t. */
struct memory {
	uint64_t total, free, used;
};

struct process_info {
	uint32_t pid;
	uint64_t bytes;
	uint32_t gpu_instance, compute_instance;
};

#define WEAK __attribute__((weak))

WEAK int nvmlInit_v2(void);
WEAK int nvmlDeviceGetCount_v2(unsigned int *count);
WEAK int nvmlDeviceGetHandleByIndex_v2(unsigned int index, void **device);
WEAK int nvmlDeviceGetUUID(void *device, char *uuid, unsigned int size);
WEAK int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory);
WEAK int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned int *count,
						 struct process_info *infos);

static struct nvml_report report;

/* A GPU that has no process, or cannot be read, is left out. */
static void add_gpu(unsigned int index)
{
	static struct process_info infos[NVML_MAX_USERS];
	struct nvml_gpu *gpu = &report.gpus[report.gpu_count];
	unsigned int count = NVML_MAX_USERS - report.user_count;
	struct memory memory;
	void *device;

	if (nvmlDeviceGetHandleByIndex_v2(index, &device) ||
	    nvmlDeviceGetComputeRunningProcesses_v3(device, &count, infos) || !count ||
	    nvmlDeviceGetUUID(device, gpu->uuid, sizeof(gpu->uuid)))
		return;
	if (nvmlDeviceGetMemoryInfo(device, &memory))
		memory = (struct memory){ 0 };
	gpu->index = index;
	gpu->capacity = memory.total;
	gpu->used = memory.used;
	for (unsigned int i = 0; i < count; i++)
		report.users[report.user_count++] =
			(struct nvml_user){ report.gpu_count, infos[i].pid, infos[i].bytes };
	report.gpu_count++;
}

void nvml_program__start(void);

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void nvml_program__start(void)
{
	unsigned int count;
	char request;

	if (!nvmlDeviceGetComputeRunningProcesses_v3 || nvmlInit_v2() ||
	    nvmlDeviceGetCount_v2(&count))
		_exit(1);
	while (read(STDIN_FILENO, &request, 1) == 1) {
		report.gpu_count = report.user_count = 0;
		for (unsigned int i = 0; i < count && i < NVML_MAX_GPUS; i++)
			add_gpu(i);
		if (write(STDIN_FILENO, &report, sizeof(report)) < 0)
			break;
	}
	_exit(0);
}
