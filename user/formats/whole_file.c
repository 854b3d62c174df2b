#include "formats/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/private_file.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/write_all.h"

static const char *volatile unfinished;

static void remove_and_die(int number)
{
	if (unfinished)
		unlink(unfinished);
	signal(number, SIG_DFL);
	raise(number);
}

static void remove_on_signals(const char *path)
{
	static const int numbers[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXFSZ };

	unfinished = path;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (signal(numbers[i], remove_and_die) == SIG_IGN)
			signal(numbers[i], SIG_IGN);
}

static bool is_input(const struct stat *output, const struct inputs *inputs)
{
	for (size_t i = 0; S_ISREG(output->st_mode) && i < inputs->count; i++) {
		const char *path = inputs->paths[i];
		struct stat input;

		if (!(strcmp(path, "-") ? stat(path, &input) : fstat(STDIN_FILENO, &input)) &&
		    input.st_dev == output->st_dev && input.st_ino == output->st_ino)
			return true;
	}
	return false;
}

static int refuse(const char *path, int err)
{
	log_line("cannot write to %s: %s; choose another path", path, strerror(-err));
	return err;
}

static char *temporary_name(const struct whole_file *file)
{
	const char *directory = getenv("TMPDIR");

	if (file->is_copied)
		return xasprintf("%s/.memscope-XXXXXX", directory ? directory : P_tmpdir);
	return xasprintf("%.*s.memscope-XXXXXX", (int)(basename(file->path) - file->path),
			 file->path);
}

/* An export can look just like a dump of msMemScope's, and must be repeatable. So one of the same
 * kind gives way, but is kept. Returns 1 for that, and logs one line on failure.
 */
static int check_replaced(const struct whole_file *file)
{
	enum file_kind kind = file->is_copied ? FILE_OTHER : file_kind(AT_FDCWD, file->path);

	if (kind == FILE_OTHER || kind == file->kind)
		return kind != FILE_OTHER;
	log_line("will not write to %s: %s; give the output a name of its own", file->path,
		 file_kind__describe(kind));
	return -EEXIST;
}

static int check_path(const struct whole_file *file, const struct inputs *inputs)
{
	char *old = xasprintf("%s" OLD_SUFFIX, file->path);
	int result = check_replaced(file);
	struct stat status;

	if (result > 0 && !stat(old, &status) && is_input(&status, inputs)) {
		log_line("will not write to %s: it would be kept as %s, which is an input; choose "
			 "another path",
			 file->path, old);
		result = -EEXIST;
	}
	free(old);
	return result < 0 ? result : 0;
}

int whole_file__open(struct whole_file *file, const char *path, enum file_kind kind,
		     const struct inputs *inputs)
{
	bool is_stdout = !strcmp(path, "-");
	struct stat status;
	bool exists = !(is_stdout ? fstat(STDOUT_FILENO, &status) : stat(path, &status));
	int fd, err;

	*file = (struct whole_file){ .path = path, .is_copied = is_stdout, .kind = kind };
	if (exists && is_input(&status, inputs)) {
		log_line("will not write to %s: it is an input; choose another path", path);
		return -EEXIST;
	}
	if (exists && S_ISDIR(status.st_mode))
		return refuse(path, -EISDIR);
	file->is_copied |= exists && !S_ISREG(status.st_mode);
	if (!file->is_copied && !lstat(path, &status) && S_ISLNK(status.st_mode)) {
		log_line("will not write to %s: it is a symlink; name the file itself", path);
		return -ELOOP;
	}
	err = check_path(file, inputs);
	if (err)
		return err;
	file->temporary = temporary_name(file);
	fd = mkostemp(file->temporary, O_CLOEXEC);
	if (fd < 0) {
		err = refuse(file->is_copied ? file->temporary : path, -errno);
		free(file->temporary);
		return err;
	}
	remove_on_signals(file->temporary);
	file->stream = fdopen(fd, "w+");
	return file->stream ? 0 : whole_file__close(file, refuse(path, -errno));
}

static int copy_out(const struct whole_file *file)
{
	int out = strcmp(file->path, "-") ? open(file->path, O_WRONLY | O_CLOEXEC | O_NOCTTY) :
					    dup(STDOUT_FILENO);
	char buffer[1 << 16];
	size_t size;
	int err = 0;

	if (out < 0)
		return -errno;
	rewind(file->stream);
	while (!err && (size = fread(buffer, 1, sizeof(buffer), file->stream)))
		err = write_all(out, buffer, size);
	close(out);
	return ferror(file->stream) ? -EIO : err;
}

static int complete(const struct whole_file *file)
{
	if (fflush(file->stream))
		return -errno;
	if (ferror(file->stream))
		return -EIO;
	if (file->is_copied)
		return copy_out(file);
	if (make_private(fileno(file->stream)))
		log_line("%s cannot be made yours alone there; check its owner and mode",
			 file->path);
	return fsync(fileno(file->stream)) ? -errno : 0;
}

/* Logs one line on failure. */
static int commit(const struct whole_file *file)
{
	int result = complete(file);

	if (result || file->is_copied)
		return result ? refuse(file->path, result) : 0;
	/* A tracer may have taken the name while the inputs were read. */
	result = check_replaced(file);
	if (result > 0)
		result = keep_as_old(AT_FDCWD, file->path);
	if (!result && rename(file->temporary, file->path))
		result = refuse(file->path, -errno);
	return result;
}

int whole_file__close(struct whole_file *file, int err)
{
	if (!err)
		err = commit(file);
	if (err || file->is_copied)
		unlink(file->temporary);
	unfinished = NULL;
	if (file->stream)
		fclose(file->stream);
	free(file->temporary);
	return err;
}
