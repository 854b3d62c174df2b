#include "util/stderr_queue.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/write_all.h"

#define PATIENCE_SECONDS 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static char queue[64 << 10];
static size_t size;
static bool has_writer, is_busy, is_stuck;
static void (*drained)(void);

/* With `2>&1 | head`, reporting the closed pipe would itself raise SIGPIPE. */
static void write_stderr(const char *text, size_t length)
{
	sigset_t pipe_signal, old;

	sigemptyset(&pipe_signal);
	sigaddset(&pipe_signal, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &pipe_signal, &old);
	if (write_all(STDERR_FILENO, text, length) == -EPIPE)
		sigtimedwait(&pipe_signal, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}

/* One line at a time, so that a slow reader can be told from one that has stopped. Others only
 * append, so the line needs no lock.
 */
static void write_first_line(void)
{
	const char *end = memchr(queue, '\n', size);
	size_t length = end ? (size_t)(end + 1 - queue) : size;

	pthread_mutex_unlock(&lock);
	write_stderr(queue, length);
	pthread_mutex_lock(&lock);
	size -= length;
	memmove(queue, queue + length, size);
	is_stuck = false;
}

static void *run_writer(void *unused)
{
	pthread_mutex_lock(&lock);
	for (;;) {
		while (!size)
			pthread_cond_wait(&changed, &lock);
		write_first_line();
		if (!size) {
			pthread_mutex_unlock(&lock);
			drained();
			pthread_mutex_lock(&lock);
		}
		is_busy = size;
		pthread_cond_broadcast(&changed);
	}
	return unused;
}

int stderr_queue__start(void (*on_drained)(void))
{
	struct stat status;
	sigset_t all, old;
	pthread_t thread;
	int err;

	if (!fstat(STDERR_FILENO, &status) && S_ISREG(status.st_mode))
		return 0;
	drained = on_drained;
	/* Among them SIGTTOU, which under `stty tostop` would stop a tracer in the background. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	err = -pthread_create(&thread, NULL, run_writer, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	has_writer = !err;
	return err ?: -pthread_detach(thread);
}

bool stderr_queue__add(const char *text)
{
	size_t length = strlen(text);
	bool fits;

	if (!has_writer) {
		write_stderr(text, length);
		return true;
	}
	pthread_mutex_lock(&lock);
	fits = length < sizeof(queue) - size;
	if (fits && length) {
		memcpy(queue + size, text, length + 1);
		size += length;
		is_busy = true;
		pthread_cond_broadcast(&changed);
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

bool stderr_queue__is_empty(void)
{
	bool is_empty;

	pthread_mutex_lock(&lock);
	is_empty = !size;
	pthread_mutex_unlock(&lock);
	return is_empty;
}

bool stderr_queue__drain(void)
{
	struct pollfd room = { .fd = STDERR_FILENO, .events = POLLOUT };
	struct timespec deadline;
	bool is_drained;

	pthread_mutex_lock(&lock);
	while (is_busy && !is_stuck) {
		clock_gettime(CLOCK_MONOTONIC, &deadline);
		deadline.tv_sec += PATIENCE_SECONDS;
		/* If there is room, it is the thread that is late, on a busy machine. */
		if (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline))
			is_stuck = size && !poll(&room, 1, 0);
	}
	is_drained = !is_busy;
	pthread_mutex_unlock(&lock);
	return is_drained;
}
