/* libmodel_deployer.so's profiler, switched off. */
#include "events.h"

namespace ge {

enum class ProfilerType : int32_t {
};
enum class ProfilerEvent : int32_t {
};

class HeterogeneousProfiler {
public:
	STANDIN_API void RecordHeterogeneousProfilerEvent(ProfilerType point, ProfilerEvent stage,
							  int32_t device, uint32_t queue);

private:
	bool is_enabled = false;
	uint64_t points = 0;
};

void HeterogeneousProfiler::RecordHeterogeneousProfilerEvent(ProfilerType point,
							     ProfilerEvent stage, int32_t device,
							     uint32_t queue)
{
	if (is_enabled)
		points++;
}

} // namespace ge

void standin_profile(int point, int stage, int device, uint32_t queue)
{
	static ge::HeterogeneousProfiler profiler;

	profiler.RecordHeterogeneousProfilerEvent(ge::ProfilerType{ point },
						  ge::ProfilerEvent{ stage }, device, queue);
}
