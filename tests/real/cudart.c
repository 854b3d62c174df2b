/* A CUDA runtime for two GPUs that are not there, on top of NVIDIA's real libcuda.
 *
 * Each function that libcuda exports wraps one `call *slot(%rip)`. This points the slots, in this
 * process only, at the small driver below, and calls the exported functions as the real runtime
 * does. So the tracer's probes sit on NVIDIA's own instructions. Kernels do nothing.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEVICES 2
#define HOST DEVICES
#define CAPACITY(device) ((uint64_t)(1 + (device)) << 30)
#define CONTEXT(device) (0x7000 + (uintptr_t)(device))
#define GRANULE (2UL << 20)
#define MAX_BLOCKS 4096
#define WRAPPER_SIZE 96
#define CUDA_VERSION 12090
#define BAD_VALUE 1
#define OUT_OF_MEMORY 2

static struct block {
	uint64_t address, size;
	int device;
} blocks[MAX_BLOCKS];
static uint64_t used[DEVICES + 1];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread int current_device, last_error;
static void *libcuda;

static int reserve(uint64_t *address, uint64_t size)
{
	void *start = mmap(NULL, size + GRANULE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	*address = ((uintptr_t)start + GRANULE - 1) & -GRANULE;
	return start == MAP_FAILED ? OUT_OF_MEMORY : 0;
}

static struct block *find(uint64_t address)
{
	for (size_t i = 0; i < MAX_BLOCKS; i++)
		if (blocks[i].address == address)
			return &blocks[i];
	return NULL;
}

static int take(uint64_t *address, uint64_t size, int device)
{
	struct block *block;
	int err;

	pthread_mutex_lock(&mutex);
	block = find(0);
	err = block && size <= CAPACITY(device) - used[device] ? reserve(address, size) :
								 OUT_OF_MEMORY;
	if (!err) {
		*block = (struct block){ *address, size, device };
		used[device] += size;
	}
	pthread_mutex_unlock(&mutex);
	return err;
}

static int give(uint64_t address)
{
	struct block *block;

	pthread_mutex_lock(&mutex);
	block = find(address);
	if (block) {
		used[block->device] -= block->size;
		*block = (struct block){ 0 };
	}
	pthread_mutex_unlock(&mutex);
	return block ? 0 : BAD_VALUE;
}

static int take_here(uint64_t *address, uint64_t size)
{
	return take(address, size, current_device);
}

static int take_on_host(uint64_t *address, uint64_t size)
{
	return take(address, size, HOST);
}

static int take_pitched(uint64_t *address, uint64_t *pitch, uint64_t width, uint64_t height)
{
	*pitch = width;
	return take_here(address, width * height);
}

/* The fourth word of a CUmemAllocationProp is the device. */
static int take_physical(uint64_t *handle, uint64_t size, const int *properties)
{
	return take(handle, size, properties[3]);
}

static int new_handle(uint64_t *handle)
{
	return reserve(handle, 1);
}

static int tell_memory(uint64_t *available, uint64_t *total)
{
	*total = CAPACITY(current_device);
	*available = *total - used[current_device];
	return 0;
}

static int tell_granule(uint64_t *granule)
{
	*granule = GRANULE;
	return 0;
}

static int tell_zero(int *value)
{
	*value = 0;
	return 0;
}

static int tell_context(uintptr_t *context)
{
	*context = CONTEXT(current_device);
	return 0;
}

static int tell_active(int device, unsigned int *flags, int *is_active)
{
	*flags = 0;
	*is_active = 1;
	return 0;
}

static int set_context(uintptr_t context)
{
	current_device = (int)(context - CONTEXT(0));
	return 0;
}

static int succeed(void)
{
	return 0;
}

static const struct {
	const char *name;
	void *function;
} driver[] = {
	{ "cuMemAlloc_v2", take_here },
	{ "cuMemAllocManaged", take_here },
	{ "cuMemAllocAsync", take_here },
	{ "cuMemAllocAsync_ptsz", take_here },
	{ "cuMemAllocFromPoolAsync", take_here },
	{ "cuMemAllocFromPoolAsync_ptsz", take_here },
	{ "cuMemAllocPitch_v2", take_pitched },
	{ "cuMemAllocHost_v2", take_on_host },
	{ "cuMemHostAlloc", take_on_host },
	{ "cuMemCreate", take_physical },
	{ "cuMemFree_v2", give },
	{ "cuMemFreeAsync", give },
	{ "cuMemFreeHost", give },
	{ "cuMemRelease", give },
	{ "cuArrayCreate_v2", new_handle },
	{ "cuArray3DCreate_v2", new_handle },
	{ "cuMipmappedArrayCreate", new_handle },
	{ "cuIpcOpenMemHandle", new_handle },
	{ "cuIpcOpenMemHandle_v2", new_handle },
	{ "cuMemImportFromShareableHandle", new_handle },
	{ "cuMemAddressReserve", reserve },
	{ "cuMemGetInfo_v2", tell_memory },
	{ "cuMemGetAllocationGranularity", tell_granule },
	{ "cuDeviceGetAttribute", tell_zero },
	{ "cuCtxGetCurrent", tell_context },
	{ "cuCtxSetCurrent", set_context },
	{ "cuDevicePrimaryCtxGetState", tell_active },
	{ "cuDevicePrimaryCtxReset", succeed },
	{ "cuMemHostRegister_v2", succeed },
	{ "cuMemAddressFree", succeed },
	{ "cuMemSetAccess", succeed },
	{ "cuMemMap", succeed },
	{ "cuMemUnmap", succeed },
};

__attribute__((constructor)) static void replace_driver(void)
{
	libcuda = dlopen("libcuda.so.1", RTLD_NOW);
	for (size_t i = 0; i < sizeof(driver) / sizeof(driver[0]); i++) {
		char *wrapper = libcuda ? dlsym(libcuda, driver[i].name) : NULL;
		char *call = wrapper ? memmem(wrapper, WRAPPER_SIZE, "\xff\x15", 2) : NULL;
		int32_t distance;

		if (!call) {
			fprintf(stderr, "libcuda has no slot for %s\n", driver[i].name);
			abort();
		}
		memcpy(&distance, call + 2, sizeof(distance));
		*(void **)(call + 2 + sizeof(distance) + distance) = driver[i].function;
	}
}

static int noted(int err)
{
	last_error = err ?: last_error;
	return err;
}

#define DRIVER(name, ...) noted(((int (*)())dlsym(libcuda, #name))(__VA_ARGS__))

int cudaMalloc(void **address, size_t size)
{
	return DRIVER(cuMemAlloc_v2, address, size);
}

int cudaFree(void *address)
{
	return DRIVER(cuMemFree_v2, address);
}

int cudaMallocAsync(void **address, size_t size, void *stream)
{
	return DRIVER(cuMemAllocAsync, address, size, stream);
}

int cudaFreeAsync(void *address, void *stream)
{
	return DRIVER(cuMemFreeAsync, address, stream);
}

int cudaMemGetInfo(size_t *available, size_t *total)
{
	return DRIVER(cuMemGetInfo_v2, available, total);
}

int cudaSetDevice(int device)
{
	return DRIVER(cuCtxSetCurrent, CONTEXT(device));
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned int version,
				     uint64_t flags, int *status)
{
	return DRIVER(cuGetProcAddress_v2, name, function, version, flags, status);
}

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status)
{
	return cudaGetDriverEntryPointByVersion(name, function, CUDA_VERSION, flags, status);
}

int cudaGetDevice(int *device)
{
	*device = current_device;
	return 0;
}

int cudaGetDeviceCount(int *count)
{
	*count = DEVICES;
	return 0;
}

int cudaDriverGetVersion(int *version)
{
	*version = CUDA_VERSION;
	return 0;
}

int cudaGetLastError(void)
{
	int err = last_error;

	last_error = 0;
	return err;
}

const char *cudaGetErrorString(int err)
{
	return err == OUT_OF_MEMORY ? "out of memory" : "error";
}

const char *cudaGetErrorName(int err)
{
	return cudaGetErrorString(err);
}

/* cudaDeviceProp of CUDA 12.9, as far as PyTorch's allocators need it. */
struct properties {
	char name[288];
	uint64_t memory;
	char before_version[64];
	int major;
	char rest[668];
};

int cudaGetDeviceProperties_v2(struct properties *properties, int device)
{
	*properties = (struct properties){ "No GPU", CAPACITY(device), .major = 8 };
	return 0;
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
	*least = 0;
	*greatest = -1;
	return 0;
}

int cudaStreamIsCapturing(void *stream, int *status)
{
	return tell_zero(status);
}
