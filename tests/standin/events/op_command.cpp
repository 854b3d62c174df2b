/* torch_npu's OpCommand, and the calls into libnnopbase.so that op-plugin makes around it. */
#include <functional>
#include <stdexcept>
#include <string>

#include "events.h"

struct aclOpExecutor;

namespace c10_npu {
class NPUStream;
}

namespace at_npu::native {

using handler = std::function<int()>;

class OpCommand {
public:
	// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is torch_npu's
	STANDIN_API static void RunOpApi(const std::string &name, handler run, bool sync);
	STANDIN_API static void RunOpApiV2(const std::string &name, const handler &run, bool sync);
	STANDIN_API static void RunOpApiV3(const std::string &name, const handler &run, bool sync,
					   c10_npu::NPUStream *stream);
	STANDIN_API OpCommand &Name(const std::string &name);
	STANDIN_API void Run();

private:
	std::string op_name;
};

static inline void check(int status)
{
	if (status)
		throw std::runtime_error("the operator failed");
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): as above
void OpCommand::RunOpApi(const std::string &name, handler run, bool sync)
{
	check(run());
}

void OpCommand::RunOpApiV2(const std::string &name, const handler &run, bool sync)
{
	check(run());
}

void OpCommand::RunOpApiV3(const std::string &name, const handler &run, bool sync,
			   c10_npu::NPUStream *stream)
{
	check(run());
}

OpCommand &OpCommand::Name(const std::string &name)
{
	op_name = name;
	return *this;
}

void OpCommand::Run()
{
	check(op_name.empty());
}

} // namespace at_npu::native

using at_npu::native::OpCommand;

extern "C" STANDIN_API bool CanUsePTACache(const char *api)
{
	return true;
}

extern "C" STANDIN_API void AddTensorAddrToCachedList(void *storage)
{
}

extern "C" STANDIN_API void *aclCreateTensor(const int64_t *view, uint64_t view_rank, int dtype,
					     const int64_t *strides, int64_t offset, int format,
					     const int64_t *storage_dims, uint64_t storage_rank,
					     void *storage)
{
	return storage;
}

STANDIN_API void InitL2Phase2Context(const char *api, aclOpExecutor *executor)
{
}

void standin_aclnn(const char *name, int version, void *input, void *output, int flags)
{
	constexpr int float16 = 1, format_nd = 2;
	const int64_t view[] = { 2, 3 }, strides[] = { 3, 1 }, elements = 14;
	const std::string api = name;
	auto run = [&] {
		InitL2Phase2Context(api.c_str(), nullptr);
		return flags & STANDIN_THROW;
	};

	CanUsePTACache(api.c_str());
	for (void *storage : { input, output })
		AddTensorAddrToCachedList(storage);
	for (void *storage : { input, output })
		if (!(flags & STANDIN_CACHE_HIT))
			aclCreateTensor(view, 2, float16, strides, 8, format_nd, &elements, 1,
					storage);
	if (flags & STANDIN_NO_COMMAND)
		run();
	else if (version == 1)
		OpCommand::RunOpApi(api, run, false);
	else if (version == 2)
		OpCommand::RunOpApiV2(api, run, false);
	else
		OpCommand::RunOpApiV3(api, run, false, nullptr);
}

void standin_aclop(const char *name)
{
	OpCommand outer, inner;

	outer.Name(name);
	inner.Name("Cast").Run();
	outer.Run();
}
