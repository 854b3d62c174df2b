/* The graphs, streams and events of both drivers. A handle that is destroyed is given out next. */
#include <stdint.h>

#include "../ascend.h"

static uintptr_t last = 0x7000, destroyed;

static int make(void **handle)
{
	if (!handle)
		return 1;
	*handle = (void *)(destroyed ?: (last += 16));
	destroyed = 0;
	return 0;
}

static int destroy(void *handle)
{
	destroyed = (uintptr_t)handle;
	return 0;
}

#define FUNCTION(name, parameters, call)              \
	STANDIN_API int name parameters;              \
	__attribute__((noinline)) int name parameters \
	{                                             \
		int result = call;                    \
                                                      \
		STANDIN_KEEP_FRAME();                 \
		return result;                        \
	}
/* One jump to its Impl. */
#define ACL(name, parameters, arguments, call) \
	FUNCTION(name##Impl, parameters, call) \
	STANDIN_API int name parameters;       \
	int name parameters                    \
	{                                      \
		return name##Impl arguments;   \
	}

/* clang-format off */
FUNCTION(cuGraphInstantiateWithFlags, (void **out, void *graph, uint64_t flags), make(out))
FUNCTION(cuGraphExecDestroy, (void *graph), destroy(graph))
FUNCTION(cuStreamCreate, (void **out, unsigned int flags), make(out))
FUNCTION(cuStreamDestroy_v2, (void *stream), destroy(stream))
FUNCTION(cuEventCreate, (void **out, unsigned int flags), make(out))
FUNCTION(cuEventDestroy_v2, (void *event), destroy(event))
ACL(aclmdlRICaptureEnd, (void *stream, void **out), (stream, out), make(out))
ACL(aclmdlRIDestroy, (void *graph), (graph), destroy(graph))
ACL(aclrtCreateStream, (void **out), (out), make(out))
ACL(aclrtDestroyStream, (void *stream), (stream), destroy(stream))
ACL(aclrtCreateEventExWithFlag, (void **out, uint32_t flags), (out, flags), make(out))
ACL(aclrtDestroyEvent, (void *event), (event), destroy(event))
/* clang-format on */
