/* libruntime.so's launches. None does anything: a host probe sees only the submission. */
#include <deque>
#include <string>

#include "events.h"

namespace {

struct kernel {
	void *program;
	uint32_t aicpu_type, attribute_type;
	const void *stub;
	std::string name;
	struct {
		uint64_t magic;
		void *object;
	} handle;
};

struct dim3 {
	uint32_t x, y, z;
};

} // namespace

void *standin_kernel(const char *name, int is_wrapped)
{
	static std::deque<kernel> kernels;
	kernel &made = kernels.emplace_back(kernel{ &kernels, 99, 1, nullptr, name, {} });

	made.handle = { 0x46554E43, &made };
	return is_wrapped ? static_cast<void *>(&made.handle) : &made;
}

/* clang-format off */
#define LAUNCH(name, ...) extern "C" STANDIN_API int name(__VA_ARGS__) { return 0; }

LAUNCH(rtsLaunchKernelWithHostArgs, void *function, uint32_t blocks, void *stream, void *config,
       void *args, uint32_t args_size, void *placeholders, uint32_t placeholder_count)
LAUNCH(rtsLaunchKernelWithConfig, void *function, uint32_t blocks, void *stream, void *config,
       void *args, void *reserved)
LAUNCH(rtsLaunchKernelWithDevArgs, void *function, uint32_t blocks, void *stream, void *config,
       const void *args, uint32_t args_size, void *reserved)
LAUNCH(rtsLaunchCpuKernel, void *function, uint32_t blocks, void *stream, void *config, void *args)
LAUNCH(rtLaunchKernelWithArgsArray, void *function, uint32_t blocks, void *stream, void *config,
       void **args)
LAUNCH(rtLaunchKernelByFuncHandle, void *function, uint32_t blocks, void *args, void *stream)
LAUNCH(rtLaunchKernelByFuncHandleV2, void *function, uint32_t blocks, void *args, void *stream,
       void *config)
LAUNCH(rtLaunchKernelByFuncHandleV3, void *function, uint32_t blocks, void *args, void *stream,
       void *config)
LAUNCH(rtLaunchKernelExByFuncHandle, void *function, void *config, void *args, void *stream)
LAUNCH(rtLaunchSIMTKernelWithArgsArray, void *function, dim3 grid, dim3 block, size_t buffer_size,
       void *stream, void *config, void **args)
LAUNCH(rtLaunchSIMTKernelWithHostArgs, void *function, dim3 grid, dim3 block, size_t buffer_size,
       void *stream, void *config, void *args, uint32_t args_size, void *placeholders,
       uint32_t placeholder_count)

LAUNCH(rtKernelLaunch, void *stub, uint32_t blocks, void *args, uint32_t args_size, void *l2,
       void *stream)
LAUNCH(rtKernelLaunchWithFlag, void *stub, uint32_t blocks, void *args, void *l2, void *stream,
       uint32_t flags)
LAUNCH(rtKernelLaunchWithFlagV2, void *stub, uint32_t blocks, void *args, void *l2, void *stream,
       uint32_t flags, void *config)
LAUNCH(rtVectorCoreKernelLaunch, void *stub, uint32_t blocks, void *args, void *l2, void *stream,
       uint32_t flags, void *config)

LAUNCH(rtKernelLaunchWithHandle, void *binary, uint64_t tiling_key, uint32_t blocks, void *args,
       void *l2, void *stream, void *info)
LAUNCH(rtKernelLaunchWithHandleV2, void *binary, uint64_t tiling_key, uint32_t blocks, void *args,
       void *l2, void *stream, void *config)
LAUNCH(rtVectorCoreKernelLaunchWithHandle, void *binary, uint64_t tiling_key, uint32_t blocks,
       void *args, void *l2, void *stream, void *config)

LAUNCH(rtAicpuKernelLaunchExWithArgs, uint32_t type, const char *name, uint32_t blocks, void *args,
       void *l2, void *stream, uint32_t flags)
LAUNCH(rtCpuKernelLaunchWithFlag, const char *library, const char *name, uint32_t blocks,
       void *args, void *l2, void *stream, uint32_t flags)
LAUNCH(rtAicpuKernelLaunchWithFlag, const char *const *names, uint32_t blocks, void *args, void *l2,
       void *stream, uint32_t flags)
LAUNCH(rtKernelLaunchFwk, const char *name, void *args, uint32_t args_size, uint32_t flags,
       void *stream)

LAUNCH(rtFftsPlusTaskLaunch, void *tasks, void *stream)
LAUNCH(rtFftsPlusTaskLaunchWithFlag, void *tasks, void *stream, uint32_t flag)
LAUNCH(rtFusionLaunch, void *tasks, void *stream, void *args)
LAUNCH(rtCCULaunch, void *task, void *stream)
LAUNCH(rtMultipleTaskInfoLaunch, void *tasks, void *stream)
/* clang-format on */

extern "C" STANDIN_API int rtKernelLaunchEx(void *args, uint32_t args_size, uint32_t flags,
					    void *stream)
{
	return rtKernelLaunchFwk("", args, args_size, flags, stream);
}

/* Lets the compiler pass the structures, so that no test assumes where they go. */
extern "C" STANDIN_API int standin_launch_simt(void *function, uint32_t x, uint32_t y, uint32_t z,
					       void *stream)
{
	const dim3 grid = { x, y, z }, block = { 32, 2, 1 };

	rtLaunchSIMTKernelWithArgsArray(function, grid, block, 4096, stream, nullptr, nullptr);
	return rtLaunchSIMTKernelWithHostArgs(function, grid, block, 4096, stream, nullptr, nullptr,
					      0, nullptr, 0);
}

extern "C" STANDIN_API int rtFunctionRegister(void *binary, const void *stub, const char *name,
					      const void *info, uint32_t mode)
{
	constexpr int invalid_parameter = 107000;

	return binary ? 0 : invalid_parameter;
}
