/* What MindSpore's pool does when it gets no physical memory, in its order. A block is one handle.
 */
#include <map>
#include <string>
#include <vector>

#include "../ascend.h"

namespace mindspore::device {

struct AbstractDynamicMemPool {
	STANDIN_API std::string DynamicMemPoolStateInfo() const;
};

std::string AbstractDynamicMemPool::DynamicMemPoolStateInfo() const
{
	return "state";
}

} // namespace mindspore::device

namespace {

constexpr uint64_t block_size = 2 * MIB;

const mindspore::device::AbstractDynamicMemPool pool;
std::map<void *, void *> handles;
std::vector<void *> idle_blocks, awaited_blocks, unmapped_handles;

void *next_address()
{
	static void *base;
	static uint64_t count;

	if (!base)
		aclrtReserveMemAddress(&base, GIB, 0, nullptr, 0);
	return static_cast<char *>(base) + count++ * block_size;
}

void *take_last(std::vector<void *> &list)
{
	void *last = list.empty() ? nullptr : list.back();

	if (last)
		list.pop_back();
	return last;
}

void *map_block()
{
	void *handle = take_last(unmapped_handles);

	for (uint32_t pages : { PAGES_GIANT, PAGES_HUGE }) {
		const acl_physical_prop prop = { 0, 0, pages, 0, SIDE_DEVICE, 0 };

		if (!handle && aclrtMallocPhysical(&handle, block_size, &prop, 0))
			handle = nullptr;
	}
	if (!handle)
		return nullptr;

	void *block = next_address();
	aclrtMapMem(block, block_size, 0, handle, 0);
	handles[block] = handle;
	return block;
}

} // namespace

/* Each block is larger than the last, in effect: an idle one helps only once it is unmapped. */
extern "C" STANDIN_API void *standin_mindspore_alloc()
{
	void *block = map_block();

	if (block)
		return block;
	while (void *idle = take_last(idle_blocks)) {
		aclrtUnmapMem(idle);
		unmapped_handles.push_back(handles.extract(idle).mapped());
	}
	block = map_block();
	if (!block)
		block = take_last(awaited_blocks);
	if (!block)
		pool.DynamicMemPoolStateInfo();
	return block;
}

/* A block that a stream still uses is taken last, as it is, after a wait for that stream. */
extern "C" STANDIN_API void standin_mindspore_free(void *block, int is_awaited)
{
	(is_awaited ? awaited_blocks : idle_blocks).push_back(block);
}

extern "C" STANDIN_API void standin_mindspore_release()
{
	pool.DynamicMemPoolStateInfo();
}
