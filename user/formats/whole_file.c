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

int whole_file__open(struct whole_file *file, const char *path, const struct inputs *inputs)
{
	bool is_stdout = !strcmp(path, "-");
	struct stat status;
	bool exists = !(is_stdout ? fstat(STDOUT_FILENO, &status) : stat(path, &status));
	int fd, err;

	*file = (struct whole_file){ .path = path, .is_copied = is_stdout };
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

static int commit(const struct whole_file *file)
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
	return fsync(fileno(file->stream)) || rename(file->temporary, file->path) ? -errno : 0;
}

int whole_file__close(struct whole_file *file, int err)
{
	if (!err) {
		err = commit(file);
		if (err)
			refuse(file->path, err);
	}
	if (err || file->is_copied)
		unlink(file->temporary);
	unfinished = NULL;
	if (file->stream)
		fclose(file->stream);
	free(file->temporary);
	return err;
}
