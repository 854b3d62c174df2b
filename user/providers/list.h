/* Every provider. This is the one place where a new one is named. */
#pragma once

#include "providers/provider.h"

/* Routes that share a name stand together. */
#define EACH_PROVIDER(X)                \
	X(ascend_provider)              \
	X(cuda_provider)                \
	X(mstx_usdt_provider)           \
	X(mstx_stock_provider)          \
	X(torch_npu_report_provider)    \
	X(torch_npu_vtable_provider)    \
	X(torch_cuda_provider)          \
	X(ggml_provider)                \
	X(torch_cpu_provider)           \
	X(libc_provider)                \
	X(libc_maps_provider)           \
	X(throw_provider)               \
	X(mindspore_provider)           \
	X(cuda_runtime_provider)        \
	X(torch_cuda_uncached_provider) \
	X(torch_cuda_failures_provider) \
	X(objects_provider)             \
	X(events_provider)              \
	X(launch_provider)              \
	X(ops_provider)                 \
	X(adump_provider)               \
	X(mbuf_calls_provider)          \
	X(mbuf_points_provider)

#define DECLARE_PROVIDER(name) extern const struct provider name;
EACH_PROVIDER(DECLARE_PROVIDER)

/* A set of providers: bit i stands for providers[i]. */
typedef uint32_t provider_mask;

extern const struct provider *const providers[];
extern const size_t provider_count;

#define for_each_provider(name) for_each_in(const struct provider, name, providers, provider_count)

/* 0 for NULL. */
provider_mask provider_bit(const struct provider *provider);
/* A bit for each keyspace that their blocks go to. */
uint32_t provider_keyspaces(provider_mask mask);
