/* What NVIDIA's management library says of the GPUs and of the processes on them.
 *
 * The library is loaded by a small program of its own, which the tracer carries inside itself. A
 * static tracer can load no library, and a call to this one can hang on a GPU that is failing.
 */
#pragma once

#include <stdint.h>

#define NVML_MAX_GPUS 64
#define NVML_MAX_USERS 1024
#define NVML_UNKNOWN_BYTES UINT64_MAX

/* The program writes one of these for each byte that it reads. */
struct nvml_report {
	uint32_t gpu_count, user_count;
	struct nvml_gpu {
		char uuid[96];
		uint32_t index; /* among those that the tracer can reach */
		uint64_t capacity, used;
	} gpus[NVML_MAX_GPUS];
	struct nvml_user {
		uint32_t gpu; /* its place in `gpus` */
		uint32_t pid;
		uint64_t bytes;
	} users[NVML_MAX_USERS];
};

/* Gives a report that is at most a few milliseconds old, and lasts until the next call. Returns
 * -ENOSYS without a working library, and -ETIMEDOUT while that is slow to answer.
 */
int nvml__read(const struct nvml_report **report);
