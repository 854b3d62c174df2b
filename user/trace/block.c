#include "trace/block.h"

#include <stdio.h>
#include <string.h>

int memory_device(int device, const struct type *type, const char *space)
{
	if (device >= 0)
		return device;
	/* There are also the spaces host_agent and host_uva. */
	if (space ? !strncmp(space, "host", strlen("host")) : type->is_on_host)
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
