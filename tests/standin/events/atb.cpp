/* libatb.so's operations, with the layouts of its types.h and svector.h. */
#include <string>
#include <vector>

#include "events.h"

namespace atb {

constexpr size_t inline_limit = 64;

struct Tensor {
	int32_t dtype, format;
	int64_t dims[8];
	uint64_t rank;
	uint64_t device_data, host_data, size;
};

struct SVector {
	size_t capacity, size;
	Tensor storage[inline_limit + 1];
	Tensor *heap;
};

struct VariantPack {
	SVector inputs, outputs;
};
static_assert(sizeof(Tensor) == 104 && sizeof(SVector) == 6784);

class Context;

class OperationBase {
public:
	explicit OperationBase(const char *operation) : name(operation)
	{
	}
	virtual ~OperationBase() = default;
	STANDIN_API virtual int32_t Execute(const VariantPack &pack, uint8_t *workspace,
					    uint64_t workspace_size, Context *context);

private:
	std::string name;
};

int32_t OperationBase::Execute(const VariantPack &pack, uint8_t *workspace, uint64_t workspace_size,
			       Context *context)
{
	return name.empty();
}

} // namespace atb

void standin_atb(const char *name, uint64_t base, size_t inputs, uint64_t rank)
{
	std::vector<atb::Tensor> tensors;
	atb::VariantPack pack = {};

	for (int64_t i = 0; i <= static_cast<int64_t>(inputs); i++)
		tensors.push_back({ 1, 2, { i + 1, 4 }, rank, base + 512 * i, 0, 8 * (i + 1UL) });
	pack.inputs.size = inputs;
	if (inputs > atb::inline_limit)
		pack.inputs.heap = tensors.data();
	else
		std::copy(tensors.begin(), tensors.end() - 1, pack.inputs.storage);
	pack.outputs.size = 1;
	pack.outputs.storage[0] = tensors.back();
	atb::OperationBase(name).Execute(pack, reinterpret_cast<uint8_t *>(base), 4096, nullptr);
}
