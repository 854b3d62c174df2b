#pragma once

struct proc_identity;

/* Fills in the cgroup and the container id from the text of /proc/PID/cgroup. */
void proc_cgroup__describe(const char *text, struct proc_identity *identity);
