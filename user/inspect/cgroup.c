/* The files are those of the kernel's Documentation/admin-guide/cgroup-v2.rst and
 * cgroup-v1/memory.rst.
 */
#include "inspect/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/proc_file.h"
#include "util/mem.h"

/* Version 1 has no word for none, and gives the highest number instead. */
#define NO_LIMIT (UINT64_C(1) << 62)

struct version {
	const char *file_system;
	const char *limit, *usage, *events;
	const char *cache_keys[2];
};

static const struct version first_version = {
	"cgroup",
	"memory.limit_in_bytes",
	"memory.usage_in_bytes",
	"memory.oom_control",
	{ "total_active_file", "total_inactive_file" },
};
static const struct version second_version = {
	"cgroup2",
	"memory.max",
	"memory.current",
	"memory.events",
	{ "active_file", "inactive_file" },
};

struct cgroup {
	const struct version *version;
	int own, limiting; /* directories, or -1 */
};

/* The target may have mounted something else over its cgroup. A link there could lead to a device
 * of the host, which merely opening can act on.
 */
static char *read_at(int directory, const char *name)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
	const int pinned = (int)syscall(SYS_openat2, directory, name, &how, sizeof(how));
	struct stat status;
	char *path, *text = NULL;

	if (pinned < 0)
		return NULL;
	path = xasprintf("/proc/self/fd/%d", pinned);
	if (fstat(pinned, &status) || !S_ISREG(status.st_mode) || proc_file__read(path, &text))
		text = NULL;
	free(path);
	close(pinned);
	return text;
}

/* 0 if it cannot be read, or is "max". */
static uint64_t read_number(int directory, const char *name)
{
	char *text = read_at(directory, name);
	const uint64_t number = text ? strtoull(text, NULL, 10) : 0;

	free(text);
	return number < NO_LIMIT ? number : 0;
}

static bool lists_memory(const char *list)
{
	char *padded = xasprintf(",%s,", list);
	const bool is_listed = strstr(padded, ",memory,");

	free(padded);
	return is_listed;
}

/* Lines are hierarchy:controllers:path. Version 1 has the controller if it lists it. */
static const char *find_path(char *text, const struct version **version)
{
	const char *found = NULL;

	for (char *line; (line = strsep(&text, "\n"));) {
		const char *controllers = (strsep(&line, ":"), strsep(&line, ":"));

		if (line && lists_memory(controllers)) {
			*version = &first_version;
			return line;
		}
		if (line && !controllers[0]) {
			*version = &second_version;
			found = line;
		}
	}
	return found;
}

/* mountinfo writes blanks and backslashes in octal. */
static char *unescape(char *text)
{
	char *to = text;

	for (const char *from = text; *from; to++) {
		const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;

		*to = (char)(is_escape ? (from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7) :
					 *from);
		from += is_escape ? 4 : 1;
	}
	*to = '\0';
	return text;
}

/* Takes the nearest directory that has the controller, and the one with the lowest limit. */
static void climb(struct cgroup *cgroup, char *path, size_t mount_length)
{
	uint64_t lowest = NO_LIMIT;

	for (char *end = path + strlen(path); end && end >= path + mount_length;
	     end = strrchr(path, '/')) {
		uint64_t limit;
		int directory;

		*end = '\0';
		directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (directory < 0)
			return;
		if (cgroup->own < 0 && !faccessat(directory, cgroup->version->usage, F_OK, 0))
			cgroup->own = fcntl(directory, F_DUPFD_CLOEXEC, 0);
		limit = read_number(directory, cgroup->version->limit);
		if (limit && limit <= lowest) {
			const int higher = cgroup->limiting;

			lowest = limit;
			cgroup->limiting = directory;
			directory = higher;
		}
		if (directory >= 0)
			close(directory);
	}
}

/* A line is: id, parent, device, root, mount point, ..., " - ", file system, source, options. */
static void try_mount(struct cgroup *cgroup, const char *viewer, char *line, const char *path)
{
	char *tail = strstr(line, " - "), *fields[5], *kind[3], *mount, *directory;
	size_t length;

	tail = tail ? tail + strlen(" - ") : NULL;
	for (size_t i = 0; i < ARRAY_SIZE(kind); i++)
		kind[i] = strsep(&tail, " ");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strsep(&line, " ");
	if (!kind[2] || !fields[4] || strcmp(kind[0], cgroup->version->file_system) != 0 ||
	    (cgroup->version == &first_version && !lists_memory(kind[2])))
		return;
	length = strcmp(unescape(fields[3]), "/") ? strlen(fields[3]) : 0;
	if (strncmp(path, fields[3], length) != 0 || !strchr("/", path[length]) ||
	    strstr(path + length, "/.."))
		return;
	mount = xasprintf("%s/root%s", viewer, unescape(fields[4]));
	directory = xasprintf("%s%s", mount, path + length);
	climb(cgroup, directory, strlen(mount));
	free(directory);
	free(mount);
}

static void try_mounts(struct cgroup *cgroup, char *viewer, const char *path)
{
	char *name = xasprintf("%s/mountinfo", viewer), *text = NULL;

	if (cgroup->own < 0 && !proc_file__read(name, &text))
		for (char *rest = text, *line; cgroup->own < 0 && (line = strsep(&rest, "\n"));)
			try_mount(cgroup, viewer, line, path);
	free(text);
	free(name);
	free(viewer);
}

struct cgroup *cgroup__open(const char *proc, pid_t tid)
{
	struct cgroup *cgroup = xcalloc(1, sizeof(*cgroup));
	char *name = xasprintf("%s/%d/cgroup", proc, tid), *text = NULL;
	const char *path = proc_file__read(name, &text) ? NULL : find_path(text, &cgroup->version);

	cgroup->own = cgroup->limiting = -1;
	/* A tracer in a container sees only its own cgroup, but can look through others' mounts. */
	if (path) {
		try_mounts(cgroup, xasprintf("%s/self", proc), path);
		try_mounts(cgroup, xasprintf("%s/1", proc), path);
		try_mounts(cgroup, xasprintf("%s/%d", proc, tid), path);
	}
	free(text);
	free(name);
	if (cgroup->own >= 0)
		return cgroup;
	cgroup__close(cgroup);
	return NULL;
}

void cgroup__close(struct cgroup *cgroup)
{
	if (cgroup && cgroup->own >= 0)
		close(cgroup->own);
	if (cgroup && cgroup->limiting >= 0)
		close(cgroup->limiting);
	free(cgroup);
}

struct cgroup_use cgroup__use(const struct cgroup *cgroup)
{
	struct cgroup_use use = { 0 };
	char *statistics;

	if (cgroup && cgroup->limiting >= 0)
		use.limit = read_number(cgroup->limiting, cgroup->version->limit);
	if (!use.limit)
		return use;
	use.used = read_number(cgroup->limiting, cgroup->version->usage);
	statistics = read_at(cgroup->limiting, "memory.stat");
	for (size_t i = 0; statistics && i < ARRAY_SIZE(cgroup->version->cache_keys); i++) {
		uint64_t cache = 0;

		proc_file__find_number(statistics, cgroup->version->cache_keys[i], &cache);
		use.used -= cache < use.used ? cache : use.used;
	}
	free(statistics);
	return use;
}

int cgroup__oom_kills(const struct cgroup *cgroup, uint64_t *count)
{
	char *text = read_at(cgroup->own, cgroup->version->events);
	const bool is_found = text && proc_file__find_number(text, "oom_kill", count);

	free(text);
	return is_found ? 0 : -ENOENT;
}

uint64_t cgroup__id(const struct cgroup *cgroup)
{
	struct stat status;

	return fstat(cgroup->own, &status) ? 0 : status.st_ino;
}
