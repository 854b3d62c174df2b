/* A caching pool with PyTorch's size classes: best fit, splitting and merging within segments. */
#pragma once

#include <cstdint>
#include <map>
#include <mutex>

namespace standin {

/* One change, with the totals of its device after it. */
struct pool_event {
	int device;
	uint64_t address;
	int64_t size; /* negative for a free */
	int64_t allocated;
	int64_t reserved;
};

class caching_pool {
public:
	/* Returns 0 when memory has run out. */
	using segment_source = uint64_t (*)(int device, uint64_t size);
	/* Runs under the pool's lock, as the frameworks' reports do. */
	using observer = void (*)(const pool_event &event);

	caching_pool(segment_source source, observer on_change) noexcept
		: source(source), on_change(on_change)
	{
	}

	uint64_t take(int device, uint64_t size);
	void give(uint64_t address);
	uint64_t block_size(uint64_t address);

private:
	struct block {
		uint64_t segment;
		uint64_t size;
		int device;
		bool is_small;
		bool is_free;
	};
	struct totals {
		int64_t allocated;
		int64_t reserved;
	};
	using position = std::map<uint64_t, block>::iterator;

	position find_or_grow(int device, uint64_t size);
	void merge_with_next(position first);
	void account(int device, uint64_t address, int64_t size);

	segment_source source;
	observer on_change;
	std::mutex mutex;
	std::map<uint64_t, block> blocks;
	std::map<int, totals> devices;
};

} // namespace standin
