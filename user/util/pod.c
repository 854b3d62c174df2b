#include "util/pod.h"

#include <stdio.h>
#include <string.h>

#define UID_LENGTH (POD_UID_SIZE - 1)

/* The kubelet names a pod's cgroup "pod" and its UID; under systemd, with _ for -. A static pod's
 * UID is 32 digits without dashes.
 */
const char *find_pod_uid(const char *cgroup, char uid[POD_UID_SIZE])
{
	uid[0] = '\0';
	for (const char *at = cgroup; (at = strstr(at, "pod"));) {
		size_t length = strspn(at += strlen("pod"), "0123456789abcdef_-");

		if (length == UID_LENGTH || length == UID_LENGTH - 4)
			snprintf(uid, POD_UID_SIZE, "%.*s", (int)length, at);
	}
	for (char *c = uid; (c = strchr(c, '_'));)
		*c = '-';
	return uid;
}
