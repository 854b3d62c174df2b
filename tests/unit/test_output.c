#include "sandbox.h"

#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <zlib.h>

#include "trace/output.h"

#define SUDO_USER 4321
#define SUDO_GROUP 8765
#define STRANGER 5555
#define PIECE_SIZE 200000
#define PIECE_COUNT 100

static struct output *open_output(const char *path)
{
	struct output *output = NULL;

	assert_int_equal(output__open(path, &output), 0);
	return output;
}

static void write_trace(const char *path, const char *text)
{
	struct output *output = open_output(path);

	assert_false(output__is_stdout(output));
	output__write(output, text, strlen(text));
	assert_int_equal(output__close(output), 0);
}

static void assert_refused(const char *path, int expected_err, const char *message)
{
	struct output *output = NULL;
	int saved = begin_capture(), err = output__open(path, &output);

	assert_string_equal(end_capture(saved), message);
	assert_int_equal(err, expected_err);
	assert_null(output);
}

static void assert_close_fails(struct output *output, int expected_err, const char *message)
{
	int saved = begin_capture(), err = output__close(output);

	assert_string_equal(end_capture(saved), message);
	assert_int_equal(err, expected_err);
}

static void assert_owner(const char *path, uid_t user, gid_t group, mode_t mode)
{
	struct stat status;

	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_uid, user);
	assert_int_equal(status.st_gid, group);
	assert_int_equal(status.st_mode & ALLPERMS, mode);
}

static void new_and_old_files_become_the_sudo_users_alone(void **state)
{
	uid_t user = geteuid() ? geteuid() : SUDO_USER;
	gid_t group = geteuid() ? getegid() : SUDO_GROUP;

	(void)state;
	write_trace("new", "one\n");
	assert_string_equal(file_text("new"), "one\n");
	assert_owner("new", user, group, 0600);

	put_file("old", "a much longer trace\n");
	chmod("old", 0666);
	write_trace("old", "two\n");
	assert_string_equal(file_text("old"), "two\n");
	assert_owner("old", user, group, 0600);
	assert_string_equal(file_text("old.old"), "a much longer trace\n");
}

static void only_a_trace_pushes_out_a_kept_trace(void **state)
{
	(void)state;
	put_file("x", "notes\n");
	put_file("x.old", "{\"type\":\"header\"}\n");
	assert_refused("x", -EEXIST,
		       "memscope-bpf: cannot keep the earlier x as x.old: it is a trace; move one "
		       "away, or choose another name\n");
	assert_string_equal(file_text("x"), "notes\n");
	assert_string_equal(file_text("x.old"), "{\"type\":\"header\"}\n");
}

static void a_run_that_writes_nothing_leaves_no_mark(void **state)
{
	struct output *output;

	(void)state;
	put_file("old.gz", "precious\n");
	chmod("old.gz", 0644);
	write_trace("old.gz", "");
	assert_string_equal(file_text("old.gz"), "precious\n");
	assert_owner("old.gz", geteuid(), getegid(), 0644);

	write_trace("new.gz", "");
	assert_int_equal(access("new.gz", F_OK), -1);

	output = open_output("new");
	assert_int_equal(rename("old.gz", "new"), 0);
	assert_int_equal(output__close(output), 0);
	assert_string_equal(file_text("new"), "precious\n");
	assert_int_equal(output__close(NULL), 0);
}

static void refuses_links_and_bad_paths(void **state)
{
	(void)state;
	put_file("other", "precious\n");
	assert_int_equal(symlink("other", "soft") || symlink("absent", "dangling") ||
				 symlink("loop", "loop") || link("other", "hard"),
			 0);
	assert_refused("soft", -EPERM,
		       "memscope-bpf: will not write to soft: it is a symlink; "
		       "name the file itself\n");
	assert_refused("dangling", -EPERM,
		       "memscope-bpf: will not write to dangling: it is a symlink; "
		       "name the file itself\n");
	assert_refused("hard", -EPERM,
		       "memscope-bpf: will not write to hard: it has other hard links; "
		       "remove it or choose another name\n");
	assert_refused("absent/x", -ENOENT,
		       "memscope-bpf: cannot write to absent/x: No such file or directory; "
		       "choose another path with -o\n");
	assert_refused("loop/x", -ELOOP,
		       "memscope-bpf: cannot write to loop/x: Too many levels of symbolic links; "
		       "choose another path with -o\n");
	assert_refused("./", -EISDIR,
		       "memscope-bpf: cannot write to ./: Is a directory; "
		       "choose another path with -o\n");
	assert_string_equal(file_text("other"), "precious\n");
	assert_int_equal(access("absent", F_OK), -1);
}

static void follows_only_trusted_directory_symlinks(void **state)
{
	require_root();
	put_file("real/sub/keep", "");
	assert_int_equal(symlink(*state, "roots") || symlink("real/sub", "users") ||
				 symlink("real", "strangers") || symlink("strangers", "indirect"),
			 0);
	assert_int_equal(lchown("users", SUDO_USER, 0) || lchown("strangers", STRANGER, 0), 0);

	write_trace("/proc/self/cwd/roots//users/../trace", "one\n");
	assert_string_equal(file_text("real/trace"), "one\n");
	assert_refused("indirect/x", -EPERM,
		       "memscope-bpf: will not write to indirect/x: the path goes through another "
		       "user's symlink; give the real path\n");
	assert_int_equal(access("real/x", F_OK), -1);
}

static void refuses_a_strangers_file_in_a_shared_directory(void **state)
{
	(void)state;
	require_root();
	put_file("shared/x", "");
	assert_int_equal(chmod("shared", 01777) || chown("shared/x", STRANGER, 0), 0);
	assert_refused("shared/x", -EPERM,
		       "memscope-bpf: will not write to shared/x: another user left it in a shared "
		       "directory; choose another name\n");
}

/* As root, a private copy of /dev/full, so that a fault here cannot damage the real one. */
static const char *full_device(void)
{
	int fd = mknod("full", S_IFCHR | 0600, makedev(1, 7)) ? -1 : open("full", O_WRONLY);

	if (fd < 0 && !geteuid())
		skip();
	if (fd < 0)
		return "/dev/full";
	fchmod(fd, 0666);
	close(fd);
	return "full";
}

static void a_full_device_gives_one_line_and_stays_as_it_was(void **state)
{
	static char piece[PIECE_SIZE];
	const char *path = full_device();
	struct output *output = open_output(path);
	char message[256];

	(void)state;
	while (!output__has_failed(output)) {
		output__write(output, piece, sizeof(piece));
		output__wait(output);
	}
	assert_false(output__is_backlogged(output));
	snprintf(message, sizeof(message),
		 "memscope-bpf: cannot write to %s: No space left on device; free some space, "
		 "or use -o with another disk or a .gz name\n",
		 path);
	assert_close_fails(output, -ENOSPC, message);
	assert_owner(path, 0, 0, 0666);
}

static struct output *open_fifo(const char *path, int *reader)
{
	struct output *output;

	assert_int_equal(mkfifo(path, 0600) || chmod(path, 0644), 0);
	*reader = open(path, O_RDONLY | O_NONBLOCK);
	output = open_output(path);
	fcntl(*reader, F_SETFL, 0);
	return output;
}

static void a_closed_pipe_is_noticed_idle_or_writing(void **state)
{
	(void)state;
	signal(SIGPIPE, SIG_DFL);
	for (int is_idle = 0; is_idle < 2; is_idle++) {
		int reader;
		struct output *output = open_fifo("fifo", &reader);

		assert_false(output__has_failed(output));
		close(reader);
		if (is_idle)
			assert_true(output__has_failed(output));
		output__write(output, "one\n", 4);
		assert_close_fails(
			output, -EPIPE,
			"memscope-bpf: the reader of fifo closed the pipe, so the trace is "
			"incomplete; write to a file with -o to keep all of it\n");
		unlink("fifo");
	}
	assert_true(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

static void compressed_lines_arrive_unprompted(void **state)
{
	unsigned char packed[256], text[16] = { 0 };
	z_stream stream = { .next_out = text, .avail_out = sizeof(text) - 1 };
	int reader;
	struct output *output = open_fifo("fifo.gz", &reader);

	(void)state;
	assert_int_equal(inflateInit2(&stream, MAX_WBITS + 16), Z_OK);
	output__write(output, "one\n", 4);
	while (stream.total_out < 4) {
		stream.next_in = packed;
		stream.avail_in = read(reader, packed, sizeof(packed));
		assert_int_equal(inflate(&stream, Z_SYNC_FLUSH), Z_OK);
	}
	assert_string_equal((char *)text, "one\n");

	assert_int_equal(output__close(output), 0);
	stream.next_in = packed;
	stream.avail_in = read(reader, packed, sizeof(packed));
	assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
	inflateEnd(&stream);
	close(reader);
	assert_owner("fifo.gz", geteuid(), getegid(), 0644);
}

static unsigned char byte_at(size_t position)
{
	return (position * position >> 7) % 251;
}

/* One of the writes is larger than the writer's buffers. */
static void write_pattern(struct output *output)
{
	char *data = xcalloc(PIECE_COUNT, PIECE_SIZE);

	for (size_t i = 0; i < PIECE_COUNT * PIECE_SIZE; i++)
		data[i] = (char)byte_at(i);
	for (size_t piece = 0, count; piece < PIECE_COUNT; piece += count) {
		count = piece == 7 ? 20 : 1;
		output__write(output, data + piece * PIECE_SIZE, count * PIECE_SIZE);
	}
	free(data);
}

/* Returns how many bytes were right. zlib passes uncompressed data through. */
static void *read_pattern(void *file)
{
	size_t position = 0;
	int byte;

	while ((byte = gzgetc((gzFile)file)) >= 0 && byte == byte_at(position))
		position++;
	return gzclose(file) == Z_OK && byte < 0 ? (void *)position : NULL;
}

static void a_large_compressed_file_is_intact(void **state)
{
	struct output *output = open_output("trace.gz");

	(void)state;
	write_pattern(output);
	assert_int_equal(output__close(output), 0);
	assert_memory_equal(file_text("trace.gz"), "\x1f\x8b", 2);
	assert_int_equal((size_t)read_pattern(gzopen("trace.gz", "r")), PIECE_COUNT * PIECE_SIZE);
}

static void a_stalled_non_blocking_stdout_only_builds_a_backlog(void **state)
{
	bool was_stdout, was_backlogged, is_backlogged;
	struct output *output;
	int ends[2], saved, err;
	pthread_t reader;
	void *size;

	(void)state;
	assert_int_equal(pipe(ends), 0);
	fcntl(ends[1], F_SETFL, O_NONBLOCK);
	saved = swap_descriptor(STDOUT_FILENO, ends[1]);
	output = open_output("/dev/stdout");
	was_stdout = output__is_stdout(output);
	write_pattern(output);
	was_backlogged = output__is_backlogged(output);
	pthread_create(&reader, NULL, read_pattern, gzdopen(ends[0], "r"));
	output__wait(output);
	is_backlogged = output__is_backlogged(output);
	err = output__close(output);
	close(swap_descriptor(STDOUT_FILENO, saved));
	pthread_join(reader, &size);

	assert_int_equal(err, 0);
	assert_true(was_stdout);
	assert_true(was_backlogged);
	assert_false(is_backlogged);
	assert_int_equal((size_t)size, PIECE_COUNT * PIECE_SIZE);
}

static void a_writer_that_falls_behind_gets_the_main_threads_priority(void **state)
{
	const size_t size = (size_t)PIECE_SIZE * PIECE_COUNT;
	const int niceness = getpriority(PRIO_PROCESS, 0) == 1 ? 2 : 1;
	struct output *output = open_output("behind.jsonl");
	char *text = calloc(1, size);
	glob_t threads;

	(void)state;
	assert_int_equal(setpriority(PRIO_PROCESS, 0, niceness), 0);
	output__write(output, text, size);
	output__wait(output);
	assert_int_equal(glob("/proc/self/task/*", 0, NULL, &threads), 0);
	assert_int_equal(threads.gl_pathc, 2);
	for (size_t i = 0; i < threads.gl_pathc; i++)
		assert_int_equal(getpriority(PRIO_PROCESS,
					     (id_t)strtol(basename(threads.gl_pathv[i]), NULL, 10)),
				 niceness);
	globfree(&threads);
	free(text);
	assert_int_equal(output__close(output), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(new_and_old_files_become_the_sudo_users_alone),
		sandboxed_test(only_a_trace_pushes_out_a_kept_trace),
		sandboxed_test(a_run_that_writes_nothing_leaves_no_mark),
		sandboxed_test(refuses_links_and_bad_paths),
		sandboxed_test(follows_only_trusted_directory_symlinks),
		sandboxed_test(refuses_a_strangers_file_in_a_shared_directory),
		sandboxed_test(a_full_device_gives_one_line_and_stays_as_it_was),
		sandboxed_test(a_closed_pipe_is_noticed_idle_or_writing),
		sandboxed_test(compressed_lines_arrive_unprompted),
		sandboxed_test(a_large_compressed_file_is_intact),
		cmocka_unit_test(a_stalled_non_blocking_stdout_only_builds_a_backlog),
		sandboxed_test(a_writer_that_falls_behind_gets_the_main_threads_priority),
	};

	setenv("SUDO_UID", "4321", 1);
	setenv("SUDO_GID", "8765", 1);
	/* A writer that holds data back would otherwise hang the suite. */
	alarm(300);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
