#include "npu.h"

#include <climits>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <sstream>
#include <string>

#include "../ascend.h"

namespace standin {

namespace {

/* Stands for the fields that the frameworks leave uninitialised. A write through it faults. */
constexpr uint64_t garbage = 0xdead0000deadbee8;
constexpr auto garbage_word = static_cast<uint32_t>(garbage);

mstx_api mstx;

bool is_hook_preloaded()
{
	const char *preload = getenv("LD_PRELOAD");
	std::istringstream entries(preload ? preload : "");
	char path[PATH_MAX];

	for (std::string entry; std::getline(entries, entry, ':');)
		if (realpath(entry.c_str(), path) &&
		    !strcmp(strrchr(path, '/'), "/libascend_kernel_hook.so"))
			return true;
	return false;
}

template <typename Function> bool bind(Function *&slot, void *library, const char *name)
{
	slot = reinterpret_cast<Function *>(dlsym(library, name));
	return slot != nullptr;
}

bool load_mstx()
{
	const char *home = getenv("ASCEND_HOME_PATH");
	std::string path = std::string(home ? home : "") + "/lib64/libms_tools_ext.so";
	void *library = home ? dlopen(path.c_str(), RTLD_LAZY) : nullptr;

	return library && bind(mstx.domain_create, library, "mstxDomainCreateA") &&
	       bind(mstx.heap_register, library, "mstxMemHeapRegister") &&
	       bind(mstx.regions_register, library, "mstxMemRegionsRegister") &&
	       bind(mstx.regions_unregister, library, "mstxMemRegionsUnregister");
}

} // namespace

uint64_t npu_segment(int device, uint64_t size)
{
	void *segment = nullptr;

	if (aclrtSetDevice(device) || aclrtMallocAlign32(&segment, size, POLICY_HUGE_FIRST))
		return 0;
	return reinterpret_cast<uintptr_t>(segment);
}

bool mstx_is_enabled()
{
	static const bool is_enabled = is_hook_preloaded() && load_mstx();

	return is_enabled;
}

void *mstx_domain(const char *name)
{
	return mstx.domain_create(name);
}

void mstx_gauge(void *domain, int device, uint64_t address, uint64_t reserved)
{
	mstx_range range = { static_cast<uint32_t>(device), garbage_word, address, reserved };
	mstx_heap_desc desc = { garbage_word, garbage_word, &range };

	mstx.heap_register(domain, &desc);
}

void mstx_region(void *domain, int device, uint64_t address, int64_t size)
{
	if (size < 0) {
		mstx_region_ref ref = { MSTX_REF_POINTER, garbage_word, address };
		mstx_unregister_batch batch = { 1, &ref };

		mstx.regions_unregister(domain, &batch);
		return;
	}

	mstx_range range = { static_cast<uint32_t>(device), garbage_word, address,
			     static_cast<uint64_t>(size) };
	mstx_register_batch batch = { garbage, garbage_word, 1, &range,
				      reinterpret_cast<uint64_t *>(garbage) };

	mstx.regions_register(domain, &batch);
}

} // namespace standin
