/* The processes in a cgroup and in those below it. */
#include "target/proc.h"

#include <dirent.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

#include "target/proc_file.h"
#include "util/mem.h"

struct walk {
	char **directories;
	size_t directory_count;
	pid_t *pids;
	size_t pid_count;
};

static void add_directory(struct walk *walk, char *path)
{
	walk->directories = array_grow(walk->directories, walk->directory_count, sizeof(char *));
	walk->directories[walk->directory_count++] = path;
}

static int add_members(struct walk *walk, const char *directory)
{
	char *path = xasprintf("%s/cgroup.procs", directory), *text, *rest;
	int err = proc_file__read(path, &text);
	const char *line;

	free(path);
	if (err)
		return err;
	rest = text;
	while ((line = strsep(&rest, "\n"))) {
		pid_t pid = proc_file__parse_id(line);

		/* v2 shows a member outside our PID namespace as 0. */
		if (!pid)
			continue;
		walk->pids = array_grow(walk->pids, walk->pid_count, sizeof(pid));
		walk->pids[walk->pid_count++] = pid;
	}
	free(text);
	return 0;
}

static int visit(struct walk *walk, const char *path)
{
	DIR *directory = opendir(path);
	const struct dirent *entry;

	if (!directory)
		return -errno;
	while ((entry = readdir(directory)))
		if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") &&
		    strcmp(entry->d_name, ".."))
			add_directory(walk, xasprintf("%s/%s", path, entry->d_name));
	closedir(directory);
	return add_members(walk, path);
}

/* It was removed meanwhile, is threaded (its parent lists the members), or is absurdly deep. */
static bool may_skip_child(int err)
{
	return err == -ENOENT || err == -ENODEV || err == -EOPNOTSUPP || err == -ENAMETOOLONG;
}

static int compare_pids(const void *a, const void *b)
{
	return *(const pid_t *)a - *(const pid_t *)b;
}

/* In v1, a process is listed wherever it has a thread. */
static size_t sort_unique(pid_t *pids, size_t count)
{
	size_t kept = 0;

	if (count)
		qsort(pids, count, sizeof(*pids), compare_pids);
	for (size_t i = 0; i < count; i++)
		if (!kept || pids[kept - 1] != pids[i])
			pids[kept++] = pids[i];
	return kept;
}

int proc__cgroup_members(const char *path, pid_t **pids, size_t *count)
{
	struct walk walk = { 0 };
	struct statfs filesystem;
	int err;

	if (statfs(path, &filesystem))
		return -errno;
	if (filesystem.f_type != CGROUP_SUPER_MAGIC && filesystem.f_type != CGROUP2_SUPER_MAGIC)
		return -ENOTDIR;

	err = visit(&walk, path);
	for (size_t i = 0; i < walk.directory_count; i++) {
		int child_err = visit(&walk, walk.directories[i]);

		if (!err && !may_skip_child(child_err))
			err = child_err;
		free(walk.directories[i]);
	}
	free(walk.directories);
	if (err) {
		free(walk.pids);
		return err;
	}
	*count = sort_unique(walk.pids, walk.pid_count);
	*pids = walk.pids;
	return 0;
}
