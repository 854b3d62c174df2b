/* Where memory lies: on a numbered device, on the host, or on a device that is not known. A trace
 * gives null for both of the last two, so every view asks here.
 */
#pragma once

#include "model/trace.h"

#define UNKNOWN_DEVICE (-2)
#define DEVICE_NAME_SIZE sizeof("-2147483648")

/* Returns @device if it is a number; else NO_DEVICE for host memory, or UNKNOWN_DEVICE. The block's
 * @space decides, or its @type where @space is NULL.
 */
int memory_device(int device, const char *type, const char *space);
/* The number, "host" or "unknown". */
const char *device_name(char text[DEVICE_NAME_SIZE], int device);
