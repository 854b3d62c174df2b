#include "fleet/heap.h"

#include <errno.h>

int heap__write(FILE *out, const struct census *census, uint64_t sample_bytes)
{
	(void)out, (void)census, (void)sample_bytes;
	return -ENOTSUP;
}
