/* A temporary working directory for each test, and capture of what it logs. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/mem.h"

#define sandboxed_test(test) cmocka_unit_test_setup_teardown(test, enter_sandbox, leave_sandbox)

/* The test's state is the directory's path. */
static inline int enter_sandbox(void **state)
{
	char pattern[] = "/tmp/memscope-unit-XXXXXX";

	if (!mkdtemp(pattern) || chdir(pattern))
		return -1;
	*state = getcwd(NULL, 0);
	return 0;
}

static inline int remove_entry(const char *path, const struct stat *status, int type,
			       struct FTW *position)
{
	(void)status, (void)type, (void)position;
	return remove(path);
}

static inline int leave_sandbox(void **state)
{
	int err = chdir("/") || nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);

	free(*state);
	return -err;
}

static inline void require_root(void)
{
	if (geteuid())
		skip();
}

/* Makes the directories too. */
static inline void put_file(const char *path, const char *text)
{
	char *copy = xstrdup(path);
	FILE *file;

	for (char *slash = strchr(copy, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(copy, 0755);
		*slash = '/';
	}
	free(copy);
	file = fopen(path, "w");
	assert_non_null(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

/* Closes @fd. The text lasts until the next call. */
static inline const char *take_text(int fd)
{
	static char text[32768];
	ssize_t size = pread(fd, text, sizeof(text) - 1, 0);

	assert_true(size >= 0);
	text[size < 0 ? 0 : size] = '\0';
	close(fd);
	return text;
}

static inline const char *file_text(const char *path)
{
	return take_text(open(path, O_RDONLY));
}

/* Moves @replacement to @fd, and returns what was there. */
static inline int swap_descriptor(int fd, int replacement)
{
	int old;

	fflush(NULL);
	old = dup(fd);
	dup2(replacement, fd);
	close(replacement);
	return old;
}

static inline int begin_capture(void)
{
	return swap_descriptor(STDERR_FILENO, memfd_create("stderr", 0));
}

static inline const char *end_capture(int saved)
{
	return take_text(swap_descriptor(STDERR_FILENO, saved));
}
