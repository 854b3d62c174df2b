#include "pool.h"

#include <stdexcept>

#include "../ascend.h"

namespace standin {

namespace {

constexpr uint64_t granule = 512;
constexpr uint64_t small_limit = MIB;

uint64_t segment_size(uint64_t size)
{
	if (size <= small_limit)
		return 2 * MIB;
	return size < 10 * MIB ? 20 * MIB : round_up(size, 2 * MIB);
}

} // namespace

caching_pool::position caching_pool::find_or_grow(int device, uint64_t size)
{
	bool is_small = size <= small_limit;
	auto best = blocks.end();

	for (auto at = blocks.begin(); at != blocks.end(); ++at) {
		const block &one = at->second;

		if (one.is_free && one.device == device && one.is_small == is_small &&
		    one.size >= size && (best == blocks.end() || one.size < best->second.size))
			best = at;
	}
	if (best != blocks.end())
		return best;

	uint64_t bytes = segment_size(size);
	uint64_t segment = source(device, bytes);

	if (!segment)
		throw std::runtime_error("out of memory");
	devices[device].reserved += bytes;
	return blocks.emplace(segment, block{ segment, bytes, device, is_small, true }).first;
}

void caching_pool::account(int device, uint64_t address, int64_t size)
{
	totals &sums = devices[device];

	sums.allocated += size;
	on_change({ device, address, size, sums.allocated, sums.reserved });
}

uint64_t caching_pool::take(int device, uint64_t size)
{
	std::lock_guard<std::mutex> guard(mutex);
	uint64_t rounded = round_up(size, granule);
	auto &[address, found] = *find_or_grow(device, rounded);
	block rest = found;

	rest.size -= rounded;
	if (rest.is_small ? rest.size >= granule : rest.size > small_limit) {
		blocks.emplace(address + rounded, rest);
		found.size = rounded;
	}
	found.is_free = false;
	account(device, address, found.size);
	return address;
}

void caching_pool::merge_with_next(position first)
{
	auto next = std::next(first);

	if (next != blocks.end() && first->second.is_free && next->second.is_free &&
	    first->second.segment == next->second.segment) {
		first->second.size += next->second.size;
		blocks.erase(next);
	}
}

void caching_pool::give(uint64_t address)
{
	std::lock_guard<std::mutex> guard(mutex);
	auto at = blocks.find(address);

	if (at == blocks.end() || at->second.is_free)
		throw std::runtime_error("invalid device pointer");
	at->second.is_free = true;
	account(at->second.device, address, -at->second.size);
	merge_with_next(at);
	if (at != blocks.begin())
		merge_with_next(std::prev(at));
}

uint64_t caching_pool::block_size(uint64_t address)
{
	std::lock_guard<std::mutex> guard(mutex);

	return blocks.at(address).size;
}

} // namespace standin
