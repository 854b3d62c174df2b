/* libascend_dump.so's exception records, filled in as GE does. */
#include <map>
#include <string>
#include <vector>

#include "events.h"

namespace {

struct tensor_info {
	int32_t role;
	size_t size;
	int32_t format, dtype;
	uint64_t address;
	int32_t address_type, placement;
	uint32_t args_offset;
	std::vector<int64_t> shape, origin_shape;
};

struct device_info {
	std::string name;
	uint64_t address, length;
};

struct operator_info {
	bool is_aging;
	uint32_t task, stream, device, context;
	std::string type, name;
	std::vector<tensor_info> tensors;
	std::vector<device_info> device_infos;
	std::map<std::string, std::string> additional;
};
static_assert(sizeof(tensor_info) == 96);
static_assert(sizeof(operator_info) == (_GLIBCXX_USE_CXX11_ABI ? 184 : 136));

} // namespace

extern "C" STANDIN_API int32_t AdumpAddExceptionOperatorInfo(const void *info)
{
	return 0;
}

extern "C" STANDIN_API int32_t AdumpAddExceptionOperatorInfoV2(const void *info)
{
	return 0;
}

extern "C" STANDIN_API int32_t AdumpDelExceptionOperatorInfo(uint32_t device, uint32_t stream)
{
	return 0;
}

void standin_adump(const char *name, uint32_t task, uint64_t base, size_t tensors, int is_aging,
		   int version)
{
	operator_info info = {
		is_aging != 0, task, 7, 1, UINT32_MAX, "MatMulV2", name, {}, {}, {}
	};

	for (size_t i = 0; i < tensors; i++) {
		int32_t role = i + 2 < tensors ? 0 : static_cast<int32_t>(i + 3 - tensors);
		std::vector<int64_t> shape = { static_cast<int64_t>(i + 1), 4 };

		info.tensors.push_back(
			{ role, 8 * (i + 1), 2, 1, base + 512 * i, 0, 0, 0, shape, shape });
	}
	if (version == 2)
		info.device_infos.push_back({ "tiling data", 0x1000, 16 });
	info.device_infos.push_back({ "args before execute", 0x2000, 64 });
	for (const char *key : { "all_attrs", "block_dim", "dev_func", "is_host_args", "node_info",
				 "tiling_data", "tvm_magic", "workspace_addrs", "workspace_bytes" })
		info.additional[key] = "1";
	if (version == 2)
		info.additional["tiling_key"] = "10000000000000000123";
	(version == 2 ? AdumpAddExceptionOperatorInfoV2 : AdumpAddExceptionOperatorInfo)(&info);
}
