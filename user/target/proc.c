/* Facts about one process. Its mappings, relatives and cgroup have files of their own. */
#include "target/proc.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/proc_cgroup.h"
#include "target/proc_file.h"
#include "util/mem.h"

#define PF_EXITING 0x4

/* Returns the last number on a line of the status file, which escapes newlines in the name. */
static pid_t last_id_after(const char *status, const char *label)
{
	const char *line = strstr(status, label);

	if (!line)
		return 0;
	line += strlen(label);
	for (const char *c = line; *c && *c != '\n'; c++)
		if (*c == '\t')
			line = c;
	return (pid_t)strtol(line, NULL, 10);
}

static int read_ids(pid_t tid, struct proc_identity *identity)
{
	char *status;
	int err = proc_file__read_task(tid, "status", &status);

	if (err)
		return err;
	identity->pid = last_id_after(status, "\nTgid:");
	identity->ns_pid = last_id_after(status, "\nNStgid:");
	if (!identity->ns_pid)
		identity->ns_pid = identity->pid;
	free(status);
	return identity->pid ? 0 : -ESRCH;
}

static int read_comm(struct proc_identity *identity)
{
	char *comm;
	int err = proc_file__read_task(identity->pid, "comm", &comm);

	if (err)
		return err;
	/* Only the last newline is the kernel's. */
	if (comm[0])
		comm[strlen(comm) - 1] = '\0';
	snprintf(identity->comm, sizeof(identity->comm), "%s", comm);
	free(comm);
	return 0;
}

int proc__identity(pid_t tid, struct proc_identity *identity)
{
	struct proc_identity found = { 0 };
	char *cgroups;
	int err;

	/* A kernel may have no cgroups. If the process is gone instead, the next read says so. */
	if (!proc_file__read_task(tid, "cgroup", &cgroups)) {
		proc_cgroup__describe(cgroups, &found);
		free(cgroups);
	}
	err = read_ids(tid, &found);
	if (!err)
		err = read_comm(&found);
	if (!err)
		*identity = found;
	return err;
}

static bool is_live(pid_t pid, pid_t tid)
{
	struct task_stat stat;

	return !proc_file__read_stat(pid, tid, &stat) && stat.virtual_size &&
	       !(stat.flags & PF_EXITING);
}

int proc__threads(pid_t pid, pid_t **tids, size_t *count)
{
	const struct dirent *entry;
	char path[32];
	DIR *tasks;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	tasks = opendir(path);
	if (!tasks)
		return proc_file__task_error(errno);
	*tids = NULL;
	*count = 0;
	while ((entry = readdir(tasks))) {
		pid_t tid = proc_file__parse_id(entry->d_name);

		if (!tid)
			continue;
		*tids = array_grow(*tids, *count, sizeof(tid));
		(*tids)[(*count)++] = tid;
	}
	closedir(tasks);
	return 0;
}

int proc__live_thread(pid_t pid, pid_t *tid)
{
	size_t count = 0, i = 0;
	pid_t *tids = NULL;
	int err = proc__threads(pid, &tids, &count);

	while (i < count && !is_live(pid, tids[i]))
		i++;
	if (i < count)
		*tid = tids[i];
	free(tids);
	return i < count ? 0 : err ?: -ESRCH;
}

int proc__rss(pid_t tid, uint64_t *bytes)
{
	uint64_t size, resident;
	char *statm;
	int err = proc_file__read_task(tid, "statm", &statm);

	if (err)
		return err;
	if (sscanf(statm, "%" SCNu64 " %" SCNu64, &size, &resident) != 2)
		err = -EBADMSG;
	else if (!size)
		err = -ESRCH;
	else
		*bytes = resident * sysconf(_SC_PAGESIZE);
	free(statm);
	return err;
}

int proc__open_root(pid_t tid)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/root", tid);
	fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? proc_file__task_error(errno) : fd;
}
