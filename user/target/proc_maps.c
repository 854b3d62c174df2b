/* A process's executable mappings, and the files behind them. */
#include "target/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "target/proc_file.h"
#include "target/root_file.h"
#include "util/mem.h"

#define DELETED " (deleted)"
#define ESCAPED_NEWLINE "\\012"
#define LINK_PATH_SIZE 80

static void format_link(char path[LINK_PATH_SIZE], pid_t tid, const struct code_mapping *mapping)
{
	snprintf(path, LINK_PATH_SIZE, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid,
		 mapping->start, mapping->end);
}

static bool has_inode(const char *path, uint64_t inode)
{
	struct stat status;

	return !lstat(path, &status) && status.st_ino == inode;
}

/* The kernel shows a path from our root if it can, and else from the root of the target's mounts.
 */
static bool names_mapped_file(pid_t tid, const char *path, uint64_t inode)
{
	char *inside = xasprintf("/proc/%d/root%s", tid, path);
	bool found = has_inode(inside, inode) || has_inode(path, inode);

	free(inside);
	return found;
}

/* Both of the kernel's marks can also be part of a name. Only such paths cost a system call. */
static char *real_path(pid_t tid, const struct code_mapping *mapping, const char *shown)
{
	char link[LINK_PATH_SIZE], target[PATH_MAX], *path;
	size_t length;

	if (strstr(shown, ESCAPED_NEWLINE)) {
		ssize_t size;

		format_link(link, tid, mapping);
		size = readlink(link, target, sizeof(target) - 1);
		if (size > 0) {
			target[size] = '\0';
			shown = target;
		}
	}
	path = xstrdup(shown);
	length = strlen(path);
	if (length > strlen(DELETED) && !strcmp(path + length - strlen(DELETED), DELETED) &&
	    !names_mapped_file(tid, path, mapping->inode))
		path[length - strlen(DELETED)] = '\0';
	return path;
}

/* Returns false for anything but code, which is most lines, before doing any real work. */
static bool parse_line(pid_t tid, char *line, struct code_mapping *mapping)
{
	const char *permissions = strchr(line, ' ');
	unsigned int major, minor;
	int path_at;

	if (!permissions || strnlen(permissions, 4) < 4 || permissions[3] != 'x')
		return false;
	line[strcspn(line, "\n")] = '\0';
	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 " %n",
		   &mapping->start, &mapping->end, &mapping->offset, &major, &minor,
		   &mapping->inode, &path_at) != 6)
		return false;
	mapping->device = makedev(major, minor);
	mapping->path = real_path(tid, mapping, line + path_at);
	return true;
}

static int read_mappings(pid_t tid, FILE *maps, struct code_mapping **mappings, size_t *count)
{
	struct code_mapping *found = NULL, mapping;
	size_t found_count = 0, capacity = 0;
	/* The file is empty once the thread has let go of the address space. */
	int err = -ESRCH;
	char *line = NULL;

	while (getline(&line, &capacity, maps) > 0) {
		err = 0;
		if (!parse_line(tid, line, &mapping))
			continue;
		/* A range that changed between two reads shows twice; the later line is right. */
		while (found_count && found[found_count - 1].end > mapping.start)
			free(found[--found_count].path);
		found = array_grow(found, found_count, sizeof(mapping));
		found[found_count++] = mapping;
	}
	if (ferror(maps))
		err = proc_file__task_error(errno);
	free(line);
	if (err) {
		code_mappings__free(found, found_count);
		return err;
	}
	*mappings = found;
	*count = found_count;
	return 0;
}

int proc__code_mappings(pid_t tid, struct code_mapping **mappings, size_t *count)
{
	char path[32], buffer[16384];
	FILE *maps;
	int err;

	snprintf(path, sizeof(path), "/proc/%d/maps", tid);
	maps = fopen(path, "re");
	if (!maps)
		return proc_file__task_error(errno);
	/* Left alone, stdio would read procfs 1 KiB at a time. */
	setvbuf(maps, buffer, _IOFBF, sizeof(buffer));
	err = read_mappings(tid, maps, mappings, count);
	fclose(maps);
	return err;
}

void code_mappings__free(struct code_mapping *mappings, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free(mappings[i].path);
	free(mappings);
}

/* O_PATH, because merely opening a device can act on it. */
static int pin_range(pid_t tid, const struct code_mapping *mapping)
{
	char link[LINK_PATH_SIZE];
	int fd;

	format_link(link, tid, mapping);
	fd = open(link, O_PATH | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* Pins the file by whichever range maps it now. */
static int pin_current_range(pid_t tid, const struct code_mapping *mapping)
{
	struct code_mapping *current = NULL;
	size_t count = 0;
	int fd = proc__code_mappings(tid, &current, &count);

	if (fd)
		return fd;
	fd = -ENOENT;
	for (size_t i = 0; i < count && fd == -ENOENT; i++)
		if (current[i].device == mapping->device && current[i].inode == mapping->inode)
			fd = pin_range(tid, &current[i]);
	code_mappings__free(current, count);
	return fd;
}

static int pin_file(pid_t tid, const struct code_mapping *mapping)
{
	int fd = pin_range(tid, mapping);
	struct stat status;

	if (fd >= 0) {
		if (!fstat(fd, &status) && status.st_ino == mapping->inode)
			return fd;
		close(fd);
	}
	/* The range was split or now holds another file, or else this is an overlay, where stat
	 * and the maps file may disagree. The maps file settles it.
	 */
	return pin_current_range(tid, mapping);
}

int proc__open_mapping(pid_t tid, const struct code_mapping *mapping)
{
	int pinned;

	if (!mapping->inode)
		return -ENOENT;
	pinned = pin_file(tid, mapping);
	return pinned < 0 ? pinned : root_file__open_pinned(pinned);
}
