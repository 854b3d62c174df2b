/* The Kubernetes pod that a cgroup belongs to. */
#pragma once

#define POD_UID_SIZE 37

/* Returns @uid, which is empty if @cgroup is no pod's. */
const char *find_pod_uid(const char *cgroup, char uid[POD_UID_SIZE]);
