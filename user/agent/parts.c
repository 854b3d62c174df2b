#include "agent/parts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/log.h"

#define SUFFIX ".jsonl.gz"
#define SAVED_SUFFIX ".oom" SUFFIX
/* Exact, because what matches is deleted. Names sort by age. */
#define TWO "[0-9][0-9]"
#define PATTERN "memscope-" TWO TWO TWO TWO "T" TWO TWO TWO "Z-*-" TWO TWO TWO "*" SUFFIX

/* Returns what is wrong and what to do about it, or NULL. */
static const char *claim_directory(int fd)
{
	struct stat status;

	/* Another user could swap or plant the parts that root writes and deletes. */
	if (fstat(fd, &status) || status.st_uid != geteuid() || status.st_mode & S_IWOTH)
		return "another user owns it or can write to it; give one that only root can write to";
	if (faccessat(fd, ".", W_OK, AT_EACCESS))
		return "it is read-only; give one that root can write to";
	if (flock(fd, LOCK_EX | LOCK_NB))
		return "another agent records there; give each its own";
	return NULL;
}

int parts__open_directory(const char *path)
{
	const char *problem;
	int fd = mkdir(path, 0700) && errno != EEXIST ?
			 -1 :
			 open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0) {
		int err = -errno;

		log_line("--record: cannot use %s (%s); make that directory first, as root", path,
			 strerror(-err));
		return err;
	}
	problem = claim_directory(fd);
	if (!problem)
		return fd;
	log_line("--record: cannot use %s: %s", path, problem);
	close(fd);
	return -EPERM;
}

int parts__create(int directory, const char *session, uint64_t number, char name[PART_NAME_SIZE])
{
	int fd;

	snprintf(name, PART_NAME_SIZE, "memscope-%s-%06" PRIu64 SUFFIX, session, number);
	fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd < 0 ? -errno : fd;
}

static bool is_saved(const char *name)
{
	return !fnmatch("*" SAVED_SUFFIX, name, 0);
}

void parts__save(int directory, char name[PART_NAME_SIZE])
{
	char saved[PART_NAME_SIZE];

	if (!*name || is_saved(name))
		return;
	snprintf(saved, sizeof(saved), "%.*s" SAVED_SUFFIX, (int)(strlen(name) - strlen(SUFFIX)),
		 name);
	if (!renameat(directory, name, directory, saved))
		memcpy(name, saved, sizeof(saved));
}

static int is_part(const struct dirent *entry)
{
	return !fnmatch(PATTERN, entry->d_name, 0);
}

static uint64_t size_of(int directory, const char *name)
{
	struct stat status;

	return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) ? 0 :
									(uint64_t)status.st_size;
}

uint64_t parts__prune(int directory, uint64_t limit, uint64_t saved_limit)
{
	struct dirent **entries = NULL;
	int count = scandirat(directory, ".", &entries, is_part, alphasort);
	uint64_t totals[2] = { 0 }; /* by whether they are saved */

	for (int i = 0; i < count; i++)
		totals[is_saved(entries[i]->d_name)] += size_of(directory, entries[i]->d_name);
	for (int saved = 1; saved >= 0; saved--) {
		uint64_t room = saved ? saved_limit : limit > totals[1] ? limit - totals[1] : 0;

		for (int i = 0; i < count && totals[saved] > room; i++) {
			const char *name = entries[i]->d_name;
			uint64_t size = size_of(directory, name);

			if (is_saved(name) == saved && !unlinkat(directory, name, 0))
				totals[saved] -= size < totals[saved] ? size : totals[saved];
		}
	}
	for (int i = 0; i < count; i++)
		free(entries[i]);
	free(entries);
	return totals[0] + totals[1];
}
