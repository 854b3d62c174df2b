#include "cli/selection.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "target/proc.h"
#include "util/log.h"
#include "util/mem.h"

static int check_pid(pid_t pid)
{
	struct proc_identity identity;
	pid_t tid;
	int err = proc__identity(pid, &identity);

	if (err) {
		log_line("no process has pid %d; find the server's with ps or pgrep", pid);
		return err;
	}
	err = pid == getpid() ? -EDEADLK : proc__live_thread(identity.pid, &tid);
	if (err)
		log_line("pid %d has exited, or is a kernel thread or the tracer itself; find the "
			 "server's with ps or pgrep",
			 pid);
	return err;
}

static int check_directory(const char *option, const char *path)
{
	struct stat status;
	int err = stat(path, &status) ? -errno : S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;

	if (err)
		log_line("%s: cannot use %s (%s); give a directory", option, path, strerror(-err));
	return err;
}

static int check_cgroup(const char *path)
{
	pid_t *members;
	size_t count;
	int err = proc__cgroup_members(path, &members, &count);

	if (err)
		log_line("--cgroup: %s is not a cgroup directory (%s); give one such as "
			 "/sys/fs/cgroup/system.slice/NAME.scope",
			 path, strerror(-err));
	else
		free(members);
	return err;
}

static int check_btf(const char *path)
{
	libbpf_print_fn_t print = libbpf_set_print(NULL);
	struct btf *btf = btf__parse(path, NULL);
	int err = btf ? 0 : -errno;

	libbpf_set_print(print);
	btf__free(btf);
	if (err)
		log_line("--btf: cannot read BTF from %s (%s); give this kernel's raw BTF, or a "
			 "vmlinux that has it",
			 path, err == -ENOENT || err == -EACCES ? strerror(-err) : "not BTF");
	return err;
}

int selection__check(const struct options *options)
{
	int err = check_directory("--proc-root", options->capture.proc_root);

	for (size_t i = 0; !err && options->debug_dirs[i]; i++)
		err = check_directory("--debug-dir", options->debug_dirs[i]);
	for (size_t i = 0; !err && i < options->processes.count; i++)
		err = check_pid(options->processes.pids[i]);
	if (!err && options->cgroup)
		err = check_cgroup(options->cgroup);
	if (!err && options->capture.programs.btf_path)
		err = check_btf(options->capture.programs.btf_path);
	return err;
}

int selection__check_readable(const struct options *options)
{
	for (size_t i = 0; i < options->processes.count; i++) {
		pid_t pid = options->processes.pids[i], tid = pid;
		char byte;

		/* The kernel checks the right before it finds that nothing is at this address. */
		proc__live_thread(pid, &tid);
		if (process_vm_readv(tid, &(struct iovec){ &byte, 1 }, 1,
				     &(struct iovec){ NULL, 1 }, 1, 0) < 0 &&
		    errno == EPERM) {
			log_line(
				"may not read the memory of pid %d; run as root, or with CAP_SYS_PTRACE",
				pid);
			return -EPERM;
		}
	}
	return 0;
}

static void add(struct pid_list *list, pid_t pid)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->pids[i] == pid)
			return;
	if (pid == getpid())
		return;
	list->pids = array_grow(list->pids, list->count, sizeof(pid));
	list->pids[list->count++] = pid;
}

static void add_all(struct pid_list *list, pid_t *pids, size_t count)
{
	for (size_t i = 0; i < count; i++)
		add(list, pids[i]);
	free(pids);
}

void selection__list(const struct options *options, pid_t **pids, size_t *count)
{
	struct pid_list list = { 0 };
	struct proc_identity identity;
	size_t more_count;
	pid_t *more;

	/* top -H and npu-smi may show a thread's id. */
	for (size_t i = 0; i < options->processes.count; i++)
		if (!proc__identity(options->processes.pids[i], &identity))
			add(&list, identity.pid);
	if (options->cgroup && !proc__cgroup_members(options->cgroup, &more, &more_count))
		add_all(&list, more, more_count);
	if (options->capture.programs.follow_children && list.count &&
	    !proc__descendants(list.pids, list.count, &more, &more_count))
		add_all(&list, more, more_count);
	*pids = list.pids;
	*count = list.count;
}
