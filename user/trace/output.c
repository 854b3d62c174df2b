#include "trace/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#include "trace/gzip.h"
#include "util/private_file.h"
#include "util/log.h"
#include "util/mem.h"
#include "util/write_all.h"

#define CHUNK_SIZE (1 << 20)
#define GZIP_SLACK (128 << 10)
#define BACKLOG_SIZE (8 << 20)
/* Enough to fill the backlog again without faulting in fresh pages. */
#define MAX_SPARE_CHUNKS 12

struct chunk {
	TAILQ_ENTRY(chunk) link;
	size_t size, capacity;
	char data[];
};

TAILQ_HEAD(chunks, chunk);

struct output {
	char *path; /* NULL for stdout */
	int fd;
	size_t limit; /* 0 unless the file is the caller's */
	pthread_t thread;

	/* The writer's alone while it runs. */
	struct private_file file;
	struct gzip *gzip;
	bool has_begun;

	pthread_mutex_t lock;
	pthread_cond_t has_work, has_room;
	struct chunks queue;
	struct chunk *spares[MAX_SPARE_CHUNKS];
	size_t spare_count;
	bool is_closing;
	/* Changed under the lock, but read without it. */
	atomic_size_t queued_size;
	atomic_int error;
};

static void fail(struct output *output, int err)
{
	pthread_mutex_lock(&output->lock);
	if (!output->error)
		output->error = err;
	pthread_cond_broadcast(&output->has_room);
	pthread_mutex_unlock(&output->lock);
}

/* Returns NULL once the output is closing and the queue is empty. */
static struct chunk *take_chunk(struct output *output)
{
	struct chunk *chunk;

	pthread_mutex_lock(&output->lock);
	while (TAILQ_EMPTY(&output->queue) && !output->is_closing)
		pthread_cond_wait(&output->has_work, &output->lock);
	chunk = TAILQ_FIRST(&output->queue);
	if (chunk)
		TAILQ_REMOVE(&output->queue, chunk, link);
	pthread_mutex_unlock(&output->lock);
	return chunk;
}

static void recycle_chunk(struct output *output, struct chunk *chunk)
{
	pthread_mutex_lock(&output->lock);
	output->queued_size -= chunk->size;
	if (chunk->capacity == CHUNK_SIZE && output->spare_count < MAX_SPARE_CHUNKS) {
		output->spares[output->spare_count++] = chunk;
		chunk = NULL;
	}
	pthread_cond_broadcast(&output->has_room);
	pthread_mutex_unlock(&output->lock);
	free(chunk);
}

static int write_chunk(struct output *output, const struct chunk *chunk)
{
	int err;

	if (output->path && !output->has_begun) {
		err = private_file__begin(&output->file);
		if (err)
			return err;
	}
	output->has_begun = true;
	/* Text never grows when compressed; the rest is what zlib may be holding back. */
	if (output->limit &&
	    (size_t)lseek(output->fd, 0, SEEK_CUR) + chunk->size + GZIP_SLACK > output->limit)
		return -EFBIG;
	if (!output->gzip)
		return write_all(output->fd, chunk->data, chunk->size);

	err = gzip__write(output->gzip, chunk->data, chunk->size);
	if (!err && output->queued_size == chunk->size)
		err = gzip__flush(output->gzip);
	return err;
}

/* The capture may run ahead of a busy target. That saves no record unless this thread keeps up. */
static void take_main_threads_priority(void)
{
	setpriority(PRIO_PROCESS, (id_t)gettid(), getpriority(PRIO_PROCESS, (id_t)getpid()));
}

static void *run_writer(void *argument)
{
	struct output *output = argument;
	struct chunk *chunk;

	while ((chunk = take_chunk(output))) {
		int err;

		if (output->queued_size > CHUNK_SIZE)
			take_main_threads_priority();
		err = output->error ? 0 : write_chunk(output, chunk);
		if (err)
			fail(output, err);
		recycle_chunk(output, chunk);
	}
	if (output->gzip && output->has_begun && !output->error)
		fail(output, gzip__finish(output->gzip));
	return NULL;
}

/* SIGPIPE and SIGXFSZ go to the thread that wrote. Blocked there, they are plain errors, and no
 * disposition changes that a traced command would inherit.
 */
static int start_writer(struct output *output)
{
	sigset_t all, old;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	err = -pthread_create(&output->thread, NULL, run_writer, output);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err;
}

static bool names_stdout(const char *path)
{
	return !path || !strcmp(path, "-") || !strcmp(path, "/dev/stdout") ||
	       !strcmp(path, "/dev/fd/1") || !strcmp(path, "/proc/self/fd/1");
}

static int open_destination(struct output *output, const char *path)
{
	int err;

	if (names_stdout(path)) {
		output->fd = STDOUT_FILENO;
		if (fcntl(output->fd, F_GETFD) >= 0)
			return 0;
		log_line("stdout is closed; name a file for the trace with -o");
		return -EBADF;
	}
	err = private_file__open(path, &output->file);
	if (err)
		return err;
	output->path = xstrdup(path);
	output->fd = output->file.fd;
	return 0;
}

static int start(struct output *output)
{
	const char *extension = output->path ? strrchr(output->path, '.') : NULL;

	if (output->limit || (extension && !strcmp(extension, ".gz"))) {
		output->gzip = gzip__new(output->fd);
		if (!output->gzip)
			return -ENOMEM;
	}
	return start_writer(output);
}

static void report(const struct output *output, int err)
{
	const char *name = output->path ? output->path : "stdout";

	if (err == -EPIPE || err == -ECONNRESET)
		log_line("the reader of %s closed the pipe, so the trace is incomplete; "
			 "write to a file with -o to keep all of it",
			 name);
	else if (err == -ENOSPC || err == -EDQUOT || err == -EFBIG)
		log_line("cannot write to %s: %s; free some space, or use -o with another disk "
			 "or a .gz name",
			 name, strerror(-err));
	else
		log_line("cannot write to %s: %s; choose another path with -o", name,
			 strerror(-err));
}

/* Reports @err, or else a failure to close. */
static int destroy(struct output *output, int err)
{
	int close_err = output->path ? private_file__close(&output->file) : 0;

	if (!err)
		err = close_err;
	if (err && err != -ECANCELED && !output->limit)
		report(output, err);
	for (size_t i = 0; i < output->spare_count; i++)
		free(output->spares[i]);
	gzip__free(output->gzip);
	free(output->path);
	free(output);
	return err;
}

static int launch(struct output *opened, struct output **output)
{
	int err;

	pthread_mutex_init(&opened->lock, NULL);
	pthread_cond_init(&opened->has_work, NULL);
	pthread_cond_init(&opened->has_room, NULL);
	TAILQ_INIT(&opened->queue);
	err = start(opened);
	if (err)
		return destroy(opened, err);
	*output = opened;
	return 0;
}

int output__open(const char *path, struct output **output)
{
	struct output *opened = xcalloc(1, sizeof(*opened));
	int err = open_destination(opened, path);

	if (err) {
		free(opened);
		return err;
	}
	return launch(opened, output);
}

int output__compress_to(int fd, size_t limit, struct output **output)
{
	struct output *opened = xcalloc(1, sizeof(*opened));

	opened->fd = fd;
	opened->limit = limit;
	return launch(opened, output);
}

bool output__is_stdout(const struct output *output)
{
	return !output->path;
}

/* A write is never split between chunks: a traced command may share stdout, and its text should
 * fall between our lines.
 */
static struct chunk *chunk_with_room(struct output *output, size_t size)
{
	struct chunk *chunk = TAILQ_LAST(&output->queue, chunks);

	if (chunk && chunk->capacity - chunk->size >= size)
		return chunk;
	if (size <= CHUNK_SIZE && output->spare_count) {
		chunk = output->spares[--output->spare_count];
	} else {
		size_t capacity = size > CHUNK_SIZE ? size : CHUNK_SIZE;

		chunk = xreallocarray(NULL, 1, sizeof(*chunk) + capacity);
		chunk->capacity = capacity;
	}
	chunk->size = 0;
	TAILQ_INSERT_TAIL(&output->queue, chunk, link);
	return chunk;
}

void output__write(struct output *output, const char *data, size_t size)
{
	struct chunk *chunk;

	if (!size || output->error)
		return;
	pthread_mutex_lock(&output->lock);
	chunk = chunk_with_room(output, size);
	memcpy(chunk->data + chunk->size, data, size);
	chunk->size += size;
	output->queued_size += size;
	pthread_mutex_unlock(&output->lock);
	pthread_cond_signal(&output->has_work);
}

bool output__is_backlogged(struct output *output)
{
	return output->queued_size >= BACKLOG_SIZE && !output->error;
}

void output__wait(struct output *output)
{
	pthread_mutex_lock(&output->lock);
	while (output__is_backlogged(output))
		pthread_cond_wait(&output->has_room, &output->lock);
	pthread_mutex_unlock(&output->lock);
}

bool output__has_failed(struct output *output)
{
	/* With no events asked for, only a reader that has gone makes the descriptor ready. */
	struct pollfd destination = { .fd = output->fd };

	if (!output->error && poll(&destination, 1, 0) > 0 &&
	    (destination.revents & (POLLERR | POLLHUP)))
		fail(output, -EPIPE);
	return output->error;
}

int output__close(struct output *output)
{
	if (!output)
		return 0;
	pthread_mutex_lock(&output->lock);
	output->is_closing = true;
	pthread_cond_signal(&output->has_work);
	pthread_mutex_unlock(&output->lock);
	pthread_join(output->thread, NULL);
	return destroy(output, output->error);
}
