/* libnvidia-ml.so.1, built against NVIDIA's header. Each call reads the file `gpus` in the
 * directory that LD_LIBRARY_PATH names, which has lines "gpu UUID TOTAL USED", each followed by
 * lines "process PID BYTES". While a FIFO named `hang` is there, a call waits for its writer.
 */
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PROCESSES 8

struct gpu {
	char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
	nvmlMemory_t memory;
	unsigned int count;
	nvmlProcessInfo_t processes[MAX_PROCESSES];
};

static FILE *open_beside(const char *name)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s/%s", getenv("LD_LIBRARY_PATH") ?: ".", name);
	return fopen(path, "re");
}

/* A handle is the GPU's index plus one. Returns how many GPUs there are. */
static unsigned int read_gpu(nvmlDevice_t device, struct gpu *gpu)
{
	FILE *hang = open_beside("hang"), *file = open_beside("gpus");
	unsigned int count = 0;
	char line[256];

	*gpu = (struct gpu){ 0 };
	while (file && fgets(line, sizeof(line), file)) {
		nvmlProcessInfo_t *next = &gpu->processes[gpu->count];

		count += !strncmp(line, "gpu", 3);
		if (count != (uintptr_t)device || gpu->count == MAX_PROCESSES)
			continue;
		if (sscanf(line, "gpu %95s %llu %llu", gpu->uuid, &gpu->memory.total,
			   &gpu->memory.used) != 3)
			gpu->count += sscanf(line, "process %u %llu", &next->pid,
					     &next->usedGpuMemory) == 2;
	}
	gpu->memory.free = gpu->memory.total - gpu->memory.used;
	if (file)
		fclose(file);
	if (hang)
		fclose(hang);
	return count;
}

nvmlReturn_t nvmlInit_v2(void)
{
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *deviceCount)
{
	struct gpu gpu;

	*deviceCount = read_gpu(NULL, &gpu);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
	*device = (nvmlDevice_t)((uintptr_t)index + 1);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length)
{
	struct gpu gpu;

	read_gpu(device, &gpu);
	snprintf(uuid, length, "%s", gpu.uuid);
	return length < sizeof(gpu.uuid) ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	struct gpu gpu;

	read_gpu(device, &gpu);
	*memory = gpu.memory;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *infoCount,
						     nvmlProcessInfo_t *infos)
{
	unsigned int room = *infoCount;
	struct gpu gpu;

	read_gpu(device, &gpu);
	*infoCount = gpu.count;
	if (room < gpu.count)
		return NVML_ERROR_INSUFFICIENT_SIZE;
	memcpy(infos, gpu.processes, gpu.count * sizeof(*infos));
	return NVML_SUCCESS;
}
