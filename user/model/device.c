#include "model/device.h"

#include <stdio.h>
#include <string.h>

#include "util/mem.h"

static bool is_host_type(const char *type)
{
	static const char *const types[] = { "HOST_PINNED", "HOST_REGISTERED", "LIBC", "LIBC_MMAP",
					     "TORCH_CPU",   "GGML_MAPPED",     "MBUF" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (!strcmp(type, types[i]))
			return true;
	return false;
}

int memory_device(int device, const char *type, const char *space)
{
	if (device != NO_DEVICE)
		return device;
	/* Ascend also has the spaces host_agent and host_uva. */
	if (space ? !strncmp(space, "host", strlen("host")) : is_host_type(type))
		return NO_DEVICE;
	return UNKNOWN_DEVICE;
}

const char *device_name(char text[DEVICE_NAME_SIZE], int device)
{
	if (device < 0)
		return device == NO_DEVICE ? "host" : "unknown";
	snprintf(text, DEVICE_NAME_SIZE, "%d", device);
	return text;
}
