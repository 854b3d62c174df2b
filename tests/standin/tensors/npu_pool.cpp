// torch_npu's caching allocator, with the members of the real one in their order, as far as the
// last that is read from outside. It splits and merges blocks as that does. RELEASE is one of:
//
//   6    6.0, which has no private pools
//   7    7.1
//   26   the newest, with PyTorch's own statistics and an id in each private pool
//   27   not torch_npu's: that, with the word that PyTorch's newer blocks for CUDA have
//   99   no release: blocks that are laid out otherwise
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/flat_hash_map.h>

#include <deque>
#include <mutex>
#include <set>

#include "npu_pool.h"

namespace c10_npu::NPUCachingAllocator {
namespace {

constexpr size_t MIB = 1 << 20;
constexpr int DEVICES = 2;

using c10::MempoolId_t;
using c10::CachingAllocator::StatArray;

#if RELEASE >= 26
using c10::CachingDeviceAllocator::DeviceStats;
#else
struct DeviceStats {
	StatArray allocation, segment, active, inactive_split;
	StatArray allocated_bytes, reserved_bytes, active_bytes, inactive_split_bytes;
	StatArray requested_bytes;
	int64_t num_alloc_retries, num_ooms;
	c10::CachingAllocator::Stat oversize_allocations, oversize_segments;
	int64_t max_split_size;
};
#endif

struct Block;
struct PrivatePool;
using Comparison = bool (*)(const Block *, const Block *);
bool by_size(const Block *a, const Block *b);

struct BlockPool {
	std::set<Block *, Comparison> blocks{ by_size }, unmapped{ by_size };
	const bool is_small;
#if RELEASE >= 7
	PrivatePool *owner;
#endif
#if RELEASE >= 26
	std::vector<void *> free_physical_handles;
#endif

	explicit BlockPool(bool small, PrivatePool *pool = nullptr) : is_small(small)
	{
#if RELEASE >= 7
		owner = pool;
#endif
	}
};

struct Block {
	int device;
	uint64_t stream;
	ska::flat_hash_set<uint64_t> stream_uses;
#if RELEASE == 27
	int32_t registration_counter = -1;
#elif RELEASE == 99
	uint64_t unknown[3] = {};
#endif
	size_t size, requested_size;
	BlockPool *pool;
	char *ptr;
	bool allocated, mapped = true;
	Block *prev, *next;
	int event_count;
};

bool by_size(const Block *a, const Block *b)
{
	return std::tie(a->stream, a->size, a->ptr) < std::tie(b->stream, b->size, b->ptr);
}

struct PrivatePool {
#if RELEASE >= 26
	MempoolId_t id;
#endif
	int use_count = 1, malloc_count = 0;
#if RELEASE >= 26
	std::shared_ptr<c10::Allocator> allocator;
#endif
	BlockPool large_blocks{ false, this }, small_blocks{ true, this };
};

void count(StatArray &stat, const Block *block, int64_t bytes)
{
	for (auto *each : { &stat[0], &stat[block->pool->is_small ? 1 : 2] }) {
		each->current += bytes;
		each->peak = std::max(each->peak, each->current);
		(bytes > 0 ? each->allocated : each->freed) += std::abs(bytes);
	}
}

struct DeviceCachingAllocator {
	std::recursive_mutex mutex;
	DeviceStats stats{};
#if RELEASE >= 26
	c10::DeviceIndex device_id = 0;
#endif
	BlockPool large_blocks{ false }, small_blocks{ true };
	ska::flat_hash_set<Block *> active_blocks;
	std::vector<Block *> needs_events_deferred;
	ska::flat_hash_map<uint64_t, std::deque<std::pair<void *, Block *>>> npu_events;
	uint64_t history_and_observers[24] = {};
	ska::flat_hash_map<MempoolId_t, std::unique_ptr<PrivatePool>, c10::MempoolIdHash>
		graph_pools;

	BlockPool &pool_for(size_t size, uint64_t graph)
	{
		if (!graph)
			return size <= MIB ? small_blocks : large_blocks;
		auto &pool = graph_pools[{ graph, 0 }];
		if (!pool)
			pool = std::make_unique<PrivatePool>();
		return size <= MIB ? pool->small_blocks : pool->large_blocks;
	}

	Block *take_free(Block &wanted)
	{
		static uintptr_t next_address = 0x12c000000000;
		auto found = wanted.pool->blocks.lower_bound(&wanted);

		if (found != wanted.pool->blocks.end() && (*found)->stream == wanted.stream)
			return wanted.pool->blocks.extract(found).value();
		auto *block = new Block(wanted);
		block->size = wanted.size <= MIB     ? 2 * MIB :
			      wanted.size < 10 * MIB ? 20 * MIB :
						       (wanted.size + 2 * MIB - 1) & -(2 * MIB);
		block->ptr = reinterpret_cast<char *>(next_address); // NOLINT(*-int-to-ptr)
		next_address += block->size;
		count(stats.reserved_bytes, block, (int64_t)block->size);
		return block;
	}

	Block *malloc(const Placement &where, size_t requested)
	{
		Block wanted{};

		wanted.device = where.device;
		wanted.stream = where.stream;
		wanted.size = (requested + 32 + 511) & -512;
		wanted.pool = &pool_for(wanted.size, where.graph);
		Block *block = take_free(wanted);
		if (block->size - wanted.size > (block->pool->is_small ? 511 : MIB)) {
			Block *rest = block;

			block = new Block(*rest);
			block->size = wanted.size;
			block->next = rest;
			if (block->prev)
				block->prev->next = block;
			rest->prev = block;
			rest->ptr += block->size;
			rest->size -= block->size;
			rest->pool->blocks.insert(rest);
		}
		block->allocated = true;
		block->requested_size = requested;
		active_blocks.insert(block);
		count(stats.allocated_bytes, block, (int64_t)block->size);
		count(stats.requested_bytes, block, (int64_t)requested);
		return block;
	}

	void absorb(Block *block, Block *other)
	{
		if (!other || active_blocks.count(other))
			return;
		block->pool->blocks.erase(other);
		block->size += other->size;
		if (other == block->prev) {
			block->ptr = other->ptr;
			if ((block->prev = other->prev))
				block->prev->next = block;
		} else if ((block->next = other->next)) {
			block->next->prev = block;
		}
		delete other;
	}

	void free(Block *block)
	{
		block->allocated = false;
		count(stats.allocated_bytes, block, -(int64_t)block->size);
		for (uint64_t stream : std::exchange(block->stream_uses, {})) {
			npu_events[stream].emplace_back(nullptr, block);
			block->event_count++;
		}
		if (block->event_count)
			return;
		count(stats.requested_bytes, block, -(int64_t)block->requested_size);
		absorb(block, block->prev);
		absorb(block, block->next);
		active_blocks.erase(block);
		block->pool->blocks.insert(block);
	}
};

} // namespace

class NpuCachingAllocator : public c10::Allocator {
public:
	std::mutex mutex;
	ska::flat_hash_map<void *, Block *> allocated_blocks;
	std::vector<std::unique_ptr<DeviceCachingAllocator>> device_allocator;

	c10::DataPtr allocate(size_t size) override;
	c10::DeleterFnPtr raw_deleter() const override;
	void copy_data(void *to, const void *from, size_t size) const override
	{
	}
};

// Tensors may outlive static objects.
static NpuCachingAllocator &instance = *new NpuCachingAllocator; // NOLINT(cert-err58-cpp)
std::atomic<c10::Allocator *> allocator = &instance;
Placement placement;

static void release(void *ptr)
{
	Block *block = instance.allocated_blocks.at(ptr);

	instance.allocated_blocks.erase(ptr);
	instance.device_allocator[block->device]->free(block);
}

c10::DeleterFnPtr NpuCachingAllocator::raw_deleter() const
{
	return release;
}

c10::DataPtr NpuCachingAllocator::allocate(size_t size)
{
	while (device_allocator.size() < DEVICES)
		device_allocator.push_back(std::make_unique<DeviceCachingAllocator>());
	Block *block = device_allocator[placement.device]->malloc(placement, size);
	allocated_blocks[block->ptr] = block;
	return { block->ptr, block->ptr, release,
		 c10::Device(c10::DeviceType::PrivateUse1, (c10::DeviceIndex)placement.device) };
}

void record_stream(const void *ptr, uint64_t stream)
{
	instance.allocated_blocks.at(const_cast<void *>(ptr))->stream_uses.insert(stream);
}

} // namespace c10_npu::NPUCachingAllocator
