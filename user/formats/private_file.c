#include "formats/private_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "formats/file_kind.h"
#include "util/log.h"
#include "util/mem.h"

#define PRIVATE_MODE 0600
#define MAX_SYMLINKS 40
#define WRITE_FLAGS (O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY)

/* A path being resolved one component at a time, so that nothing can change behind a check. */
struct walk {
	int directory;
	char *path;
	char *rest;
	int symlinks;
	const char *refusal; /* why, where errno would not tell */
};

static unsigned int sudo_id(const char *variable, unsigned int otherwise)
{
	const char *text = getenv(variable);
	unsigned long id;
	char *end;

	if (geteuid() || !text || text[0] < '0' || text[0] > '9')
		return otherwise;
	id = strtoul(text, &end, 10);
	return *end || id >= UINT_MAX ? otherwise : (unsigned int)id;
}

static uid_t user_id(void)
{
	return sudo_id("SUDO_UID", geteuid());
}

static bool is_trusted(uid_t owner)
{
	return owner == 0 || owner == user_id();
}

static int refuse(struct walk *walk, const char *reason)
{
	walk->refusal = reason;
	return -EPERM;
}

static int enter(struct walk *walk, const char *name, int flags)
{
	int fd = openat(walk->directory, name, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);

	if (fd < 0)
		return -errno;
	if (walk->directory >= 0)
		close(walk->directory);
	walk->directory = fd;
	return 0;
}

static int follow(struct walk *walk, const char *name, int link)
{
	char target[PATH_MAX], *path;
	struct statfs filesystem;
	struct stat status;
	ssize_t length;

	if (fstat(link, &status) || fstatfs(link, &filesystem))
		return -errno;
	if (!S_ISLNK(status.st_mode))
		return -ENOTDIR;
	if (!is_trusted(status.st_uid))
		return refuse(walk,
			      "the path goes through another user's symlink; give the real path");
	if (++walk->symlinks > MAX_SYMLINKS)
		return -ELOOP;
	/* The text of a link such as /proc/PID/root does not say where it leads. */
	if (filesystem.f_type == PROC_SUPER_MAGIC)
		return enter(walk, name, 0);

	length = readlinkat(link, "", target, sizeof(target));
	if (length < 0)
		return -errno;
	path = xasprintf("%.*s/%s", (int)length, target, walk->rest);
	free(walk->path);
	walk->path = walk->rest = path;
	return path[0] == '/' ? enter(walk, "/", 0) : 0;
}

static int step(struct walk *walk, const char *name)
{
	int err = enter(walk, name, O_NOFOLLOW), link;

	if (err != -ENOTDIR)
		return err;
	link = openat(walk->directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (link < 0)
		return -errno;
	err = follow(walk, name, link);
	close(link);
	return err;
}

/* Leaves the last component in walk->rest. */
static int walk_to_parent(struct walk *walk)
{
	int err = enter(walk, walk->rest[0] == '/' ? "/" : ".", 0);

	while (!err && strchr(walk->rest, '/')) {
		const char *name = strsep(&walk->rest, "/");

		if (name[0])
			err = step(walk, name);
	}
	return err;
}

static bool still_has_name(const struct private_file *file)
{
	struct stat ours, named;

	return !fstat(file->fd, &ours) &&
	       !fstatat(file->directory, file->name, &named, AT_SYMLINK_NOFOLLOW) &&
	       ours.st_dev == named.st_dev && ours.st_ino == named.st_ino;
}

static int claim(struct walk *walk, const struct private_file *file)
{
	/* Its last holder may have moved it aside since we opened it. */
	if (claim_for_trace(file->fd) && still_has_name(file))
		return 0;
	return refuse(walk, "another tracer is writing it; stop that one or choose another name");
}

static int check_existing(struct walk *walk, struct private_file *file)
{
	struct stat status, parent;

	if (fstat(file->fd, &status) || fstat(walk->directory, &parent))
		return -errno;
	file->is_regular = S_ISREG(status.st_mode);
	if (file->is_regular && status.st_nlink > 1)
		return refuse(walk, "it has other hard links; remove it or choose another name");
	/* Whoever planted it in a place like /tmp may hold it open, and no chmod undoes that. */
	if ((parent.st_mode & S_ISVTX) && (parent.st_mode & S_IWOTH) && !is_trusted(status.st_uid))
		return refuse(walk,
			      "another user left it in a shared directory; choose another name");
	return file->is_regular ? claim(walk, file) : 0;
}

int make_private(int fd)
{
	struct stat status;
	gid_t group;

	if (fstat(fd, &status))
		return -errno;
	group = sudo_id("SUDO_GID", status.st_gid);
	if ((status.st_uid != user_id() || status.st_gid != group) && fchown(fd, user_id(), group))
		return -errno;
	if ((status.st_mode & ALLPERMS) != PRIVATE_MODE && fchmod(fd, PRIVATE_MODE))
		return -errno;
	return 0;
}

static int open_last(struct walk *walk, struct private_file *file)
{
	file->fd =
		openat(walk->directory, file->name, WRITE_FLAGS | O_CREAT | O_EXCL, PRIVATE_MODE);
	if (file->fd >= 0) {
		if (claim(walk, file))
			return -EPERM;
		file->is_regular = file->is_placeholder = true;
		if (make_private(file->fd))
			return refuse(walk,
				      "it cannot be made private there; redirect stdout instead");
		return 0;
	}
	if (errno != EEXIST)
		return -errno;

	file->fd = openat(walk->directory, file->name, WRITE_FLAGS);
	if (file->fd >= 0)
		return check_existing(walk, file);
	return errno == ELOOP ? refuse(walk, "it is a symlink; name the file itself") : -errno;
}

static bool has_content(const struct private_file *file)
{
	struct stat status;

	return file->is_regular && (fstat(file->fd, &status) || status.st_size);
}

int private_file__open(const char *path, struct private_file *file)
{
	struct walk walk = { .directory = AT_FDCWD, .path = xstrdup(path) };
	struct private_file opened = { .fd = -1 };
	int err;

	walk.rest = walk.path;
	err = walk_to_parent(&walk);
	opened.directory = walk.directory;
	if (!err) {
		opened.name = xstrdup(walk.rest[0] ? walk.rest : ".");
		err = open_last(&walk, &opened);
	}
	free(walk.path);
	if (walk.refusal)
		log_line("will not write to %s: %s", path, walk.refusal);
	else if (err)
		log_line("cannot write to %s: %s; choose another path with -o", path,
			 strerror(-err));
	else if (has_content(&opened))
		err = check_keeping_as_old(opened.directory, opened.name);
	if (err)
		private_file__close(&opened);
	else
		*file = opened;
	return err;
}

/* The new file takes the descriptor's number, which the caller has handed on. */
static int start_afresh(struct private_file *file)
{
	int fd, err;

	if (keep_as_old(file->directory, file->name))
		return -ECANCELED;
	fd = openat(file->directory, file->name, WRITE_FLAGS | O_CREAT | O_EXCL, PRIVATE_MODE);
	if (fd < 0)
		return -errno;
	err = !claim_for_trace(fd) ? -EBUSY : dup3(fd, file->fd, O_CLOEXEC) < 0 ? -errno : 0;
	close(fd);
	return err;
}

int private_file__begin(struct private_file *file)
{
	if (!file->is_regular)
		return 0;
	file->is_placeholder = false;
	return (has_content(file) ? start_afresh(file) : 0) ?: make_private(file->fd);
}

int private_file__close(struct private_file *file)
{
	int err = 0;

	if (file->is_placeholder && still_has_name(file))
		unlinkat(file->directory, file->name, 0);
	/* A network filesystem may report a full disk only now. */
	if (file->fd >= 0 && close(file->fd))
		err = -errno;
	if (file->directory >= 0)
		close(file->directory);
	free(file->name);
	return err;
}
