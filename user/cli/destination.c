#include "cli/destination.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"
#include "util/text.h"

#define MINUTE_NS (60 * NS_PER_SECOND)
#define HOUR_NS (60 * MINUTE_NS)
/* A shorter trace says little about the next hour. */
#define SETTLED_NS (10 * NS_PER_SECOND)

static void restate(void *context, struct listener *writer)
{
	const struct runtime *runtime = context;

	if (runtime->capture)
		capture__restate(runtime->capture, writer);
}

int destination__open(struct destination *to, struct runtime *runtime, bool has_front,
		      struct output *front_output)
{
	const struct options *options = runtime->options;
	const struct recorder_options recording = { options->agent.record,
						    options->agent.record_size,
						    runtime__header(runtime), restate, runtime };

	to->runtime = runtime;
	if (recording.directory)
		return recorder__new(&recording, &to->recorder);
	to->is_borrowed = !options->output && has_front;
	to->is_terminal = !options->output && !has_front && isatty(STDOUT_FILENO);
	if (to->is_borrowed)
		to->output = front_output;
	return to->is_borrowed || to->is_terminal ? 0 : output__open(options->output, &to->output);
}

bool destination__is_stdout(const struct destination *to)
{
	return to->output && !to->is_borrowed && output__is_stdout(to->output);
}

static void count_oom(struct listener *listener, const struct event *event)
{
	((struct destination *)listener)->ooms += event->type == TYPE(OOM_TRIGGER);
}

void destination__begin(struct destination *to)
{
	const struct trace_header header = runtime__header(to->runtime);
	struct stream *stream = &to->runtime->model->stream;

	if (to->output)
		to->writer = writer__new(stream, to->output, &header);
	if (!to->recorder)
		return;
	to->listener.rare_event = count_oom;
	stream__listen(stream, &to->listener);
}

bool destination__is_backlogged(struct destination *to)
{
	if (to->recorder)
		recorder__update(to->recorder, to->runtime->model, now_ns(), to->ooms);
	return to->output && output__is_backlogged(to->output);
}

void destination__wait(struct destination *to)
{
	if (to->output)
		output__wait(to->output);
}

/* Returns false if the trace goes to no file. */
static bool measure(const struct destination *to, uint64_t *size, uint64_t *room)
{
	const char *path =
		destination__is_stdout(to) ? "/dev/stdout" : to->runtime->options->output;
	struct statvfs disk;
	struct stat file;

	if (stat(path, &file) || !S_ISREG(file.st_mode) || statvfs(path, &disk) || !disk.f_blocks)
		return false;
	*size = (uint64_t)file.st_size;
	*room = (uint64_t)disk.f_bavail * disk.f_frsize;
	return *size;
}

/* Warns when the disk has an hour left, and again when it has a minute. */
static void watch_disk(struct destination *to, uint64_t now)
{
	uint64_t duration_ns = to->runtime->options->duration_ns;
	uint64_t elapsed_ns = now - to->runtime->start_ns, size, room, within_ns;
	char rate[BYTES_TEXT_SIZE], left[BYTES_TEXT_SIZE];
	double left_ns;

	if (elapsed_ns < NS_PER_SECOND || !interval_is_due(&to->checked_ns, NS_PER_SECOND, now) ||
	    !measure(to, &size, &room))
		return;
	left_ns = (double)room / (double)size * (double)elapsed_ns;
	within_ns = left_ns < MINUTE_NS || elapsed_ns < SETTLED_NS ? MINUTE_NS : HOUR_NS;
	if (left_ns >= (double)within_ns ||
	    (to->warned_within_ns && to->warned_within_ns <= within_ns) ||
	    (duration_ns && (double)elapsed_ns + left_ns > (double)duration_ns))
		return;
	to->warned_within_ns = within_ns;
	log_line(
		"the trace grows by %s a minute and its disk has %s left, which will be full within "
		"%s; --record DIR keeps the newest part of a trace under a cap",
		format_bytes(rate, to_whole((double)size / (double)elapsed_ns * MINUTE_NS)),
		format_bytes(left, room), within_ns == HOUR_NS ? "the hour" : "a minute");
}

bool destination__flush(struct destination *to, uint64_t now)
{
	if (!to->writer)
		return true;
	writer__flush(to->writer);
	if (!to->is_borrowed) {
		watch_disk(to, now);
		return !output__has_failed(to->output);
	}
	if (output__has_failed(to->output)) {
		writer__free(to->writer);
		to->writer = NULL;
		to->output = NULL;
	}
	return true;
}

void destination__write_summary(struct destination *to)
{
	if (to->recorder)
		recorder__finish(to->recorder, to->runtime->model, to->ooms);
	if (!to->writer)
		return;
	model__write_summary(to->runtime->model, to->writer);
	writer__flush(to->writer);
}

int destination__close(struct destination *to)
{
	int err = to->is_borrowed ? 0 : output__close(to->output);

	if (to->listener.rare_event)
		stream__unlisten(&to->runtime->model->stream, &to->listener);
	recorder__free(to->recorder);
	writer__free(to->writer);
	return err;
}
