/* Descendants, from every process's parent id: the `children` files are a kernel option. */
#include "target/proc.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "target/proc_file.h"
#include "util/mem.h"
#include "util/table.h"

struct children {
	pid_t *pids;
	size_t count;
};

static void children__add(struct children *children, pid_t pid)
{
	children->pids = array_grow(children->pids, children->count, sizeof(pid));
	children->pids[children->count++] = pid;
}

static void children__free(void *children)
{
	free(((struct children *)children)->pids);
	free(children);
}

static bool contains(const pid_t *pids, size_t count, pid_t pid)
{
	for (size_t i = 0; i < count; i++)
		if (pids[i] == pid)
			return true;
	return false;
}

int proc__all(pid_t **pids, size_t *count)
{
	DIR *proc = opendir("/proc");
	struct children all = { 0 };
	const struct dirent *entry;

	if (!proc)
		return -errno;
	while ((entry = readdir(proc)))
		if (proc_file__parse_id(entry->d_name))
			children__add(&all, proc_file__parse_id(entry->d_name));
	closedir(proc);
	*pids = all.pids;
	*count = all.count;
	return 0;
}

/* Files every process but the roots under its parent. */
static int read_families(const pid_t *roots, size_t root_count, struct table *by_parent)
{
	struct children all = { 0 };
	int err = proc__all(&all.pids, &all.count);

	for (size_t i = 0; i < all.count; i++) {
		pid_t pid = all.pids[i];
		struct children *siblings;
		struct task_stat stat;

		if (contains(roots, root_count, pid) || proc_file__read_stat(pid, pid, &stat))
			continue;
		siblings = table__get(by_parent, stat.parent);
		if (!siblings) {
			siblings = xcalloc(1, sizeof(*siblings));
			table__put(by_parent, stat.parent, siblings);
		}
		children__add(siblings, pid);
	}
	free(all.pids);
	return err;
}

/* Taking the family out ends the walk even if ids reused during the scan have formed a cycle. */
static void take_children(struct table *by_parent, pid_t parent, struct children *found)
{
	struct children *children = table__take(by_parent, parent);

	if (!children)
		return;
	for (size_t i = 0; i < children->count; i++)
		children__add(found, children->pids[i]);
	children__free(children);
}

int proc__descendants(const pid_t *roots, size_t root_count, pid_t **pids, size_t *count)
{
	struct table by_parent = { 0 };
	struct children found = { 0 };
	int err = read_families(roots, root_count, &by_parent);

	if (err)
		return err;
	for (size_t i = 0; i < root_count; i++)
		take_children(&by_parent, roots[i], &found);
	for (size_t i = 0; i < found.count; i++)
		take_children(&by_parent, found.pids[i], &found);
	table__clear(&by_parent, children__free);
	*pids = found.pids;
	*count = found.count;
	return 0;
}
