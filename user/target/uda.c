/* The driver numbers devices per node, and lists the nodes in uda/namespace_node:
 *
 *	ns_id 0 identify 0 root_tgid 4711 dev_num 1 namespace 00000000c0ffee00(#), udev list:
 *	logic_devid udevid
 *	       0        5
 *
 * A node belongs to a mount namespace. root_tgid is that namespace's oldest process, by its id in
 * the initial PID namespace, and (#) marks the reader's own mount namespace. The host's shared node
 * has root_tgid 1; any other node on the host is private to one process in a device cgroup.
 */
#include "target/svm.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "target/proc.h"
#include "target/proc_file.h"
#include "util/mem.h"

#define HOST_ROOT_TGID 1
/* The kernel's PROC_PID_INIT_INO. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

/* The driver's order of preference. */
enum match {
	NO_MATCH,
	SAME_NAMESPACE,
	HOST_NODE,
	OWN_NODE
};

struct subject {
	ino_t mounts;
	bool shares_our_mounts;
	bool is_on_host;
	pid_t host_pid;	       /* 0 if unknown */
	const char *host_proc; /* a procfs of the initial PID namespace, or NULL */
};

/* Returns 0 if it cannot be told. */
static ino_t namespace_of(const char *proc, pid_t pid, const char *kind)
{
	char *path = pid ? xasprintf("%s/%d/ns/%s", proc, pid, kind) :
			   xasprintf("%s/self/ns/%s", proc, kind);
	struct stat status;
	ino_t inode = stat(path, &status) ? 0 : status.st_ino;

	free(path);
	return inode;
}

static int describe(const char *proc_root, pid_t tid, struct subject *subject)
{
	struct proc_identity identity;
	int err = proc__identity(tid, &identity);

	if (err)
		return err;
	subject->mounts = namespace_of("/proc", tid, "mnt");
	if (!subject->mounts)
		return -ESRCH;
	subject->shares_our_mounts = subject->mounts == namespace_of("/proc", 0, "mnt");

	if (namespace_of("/proc", 0, "pid") == INITIAL_PID_NAMESPACE) {
		subject->host_proc = "/proc";
		subject->host_pid = identity.pid;
	} else if (namespace_of(proc_root, 1, "pid") == INITIAL_PID_NAMESPACE) {
		subject->host_proc = proc_root;
	}
	subject->is_on_host =
		subject->host_proc && namespace_of(subject->host_proc, 1, "mnt") == subject->mounts;
	return 0;
}

static enum match match_node(const struct subject *subject, pid_t root_tgid, bool is_ours)
{
	bool same_mounts = is_ours && subject->shares_our_mounts;

	if (root_tgid <= 0)
		return NO_MATCH;
	if (root_tgid == subject->host_pid)
		return OWN_NODE;
	if (!same_mounts && subject->host_proc)
		same_mounts = namespace_of(subject->host_proc, root_tgid, "mnt") == subject->mounts;
	if (!same_mounts)
		return NO_MATCH;
	if (root_tgid == HOST_ROOT_TGID)
		return HOST_NODE;
	return subject->is_on_host ? NO_MATCH : SAME_NAMESPACE;
}

static void forget_ids(struct device_ids *ids)
{
	for (size_t i = 0; i < MAX_DEVICES; i++)
		ids->host[i] = -1;
}

static int parse_nodes(char *text, const struct subject *subject, struct device_ids *ids)
{
	enum match best = NO_MATCH;
	bool in_best = false;
	const char *line;

	while ((line = strsep(&text, "\n"))) {
		unsigned int logical, host;
		pid_t root_tgid;

		if (sscanf(line, "ns_id %*u identify %*x root_tgid %d", &root_tgid) == 1) {
			enum match match = match_node(subject, root_tgid, strstr(line, "(#)"));

			in_best = match > best;
			if (in_best) {
				best = match;
				forget_ids(ids);
			}
		} else if (in_best && sscanf(line, "%u %u", &logical, &host) == 2 &&
			   logical < MAX_DEVICES && host <= INT16_MAX) {
			ids->host[logical] = (int16_t)host;
		}
	}
	return best == NO_MATCH ? -ENOENT : 0;
}

int uda__read_device_ids(const char *proc_root, pid_t tid, struct device_ids *ids)
{
	char *path = xasprintf("%s/uda/namespace_node", proc_root), *text;
	int err = proc_file__read(path, &text);
	struct subject subject = { 0 };

	free(path);
	forget_ids(ids);
	if (err)
		return err;
	err = describe(proc_root, tid, &subject);
	if (!err)
		err = parse_nodes(text, &subject, ids);
	free(text);
	return err;
}
