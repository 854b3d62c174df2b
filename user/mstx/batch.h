/* Cuts a batch into the chunks that one firing of a probe carries. */
#pragma once

#include "abi.h"

/* The number of elements in the chunk after the first `done`; 0 at the end. */
static inline size_t next_chunk(size_t total, size_t done)
{
	return total - done < MSTX_PROBE_BATCH ? total - done : MSTX_PROBE_BATCH;
}
