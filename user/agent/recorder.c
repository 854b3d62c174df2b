#include "agent/recorder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "agent/parts.h"
#include "util/file_kind.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

/* A part ends at one share of the cap. It may run to four, being measured after the fact. */
#define SHARES 16
#define SPARE_SHARES 4
#define FLUSH_INTERVAL_NS NS_PER_SECOND
#define MAX_PART_AGE_NS (3600 * NS_PER_SECOND)
#define RETRY_NS (10 * NS_PER_SECOND)
/* Time for the details of an OOM, and what the program does about it, to be written too. */
#define SAVE_DELAY_NS NS_PER_SECOND
#define SAVE_INTERVAL_NS (60 * NS_PER_SECOND)

struct recorder {
	struct recorder_options options;
	struct recorder_figures figures;
	int directory, fd;
	struct output *output;
	struct writer *writer;
	char session[48];
	char name[PART_NAME_SIZE], previous[PART_NAME_SIZE];
	uint64_t part, closed_bytes, ooms;
	uint64_t begun_ns, flushed_ns, retry_ns, saved_ns;
	uint64_t save_ns; /* when one is due, or 0 */
	int logged_error;
};

static uint64_t share(const struct recorder *recorder)
{
	return recorder->options.max_bytes / SHARES;
}

static void prune(struct recorder *recorder)
{
	uint64_t cap = recorder->options.max_bytes;

	recorder->closed_bytes =
		parts__prune(recorder->directory, cap - SPARE_SHARES * share(recorder), cap / 2);
	recorder->figures.disk_bytes = recorder->closed_bytes;
}

static void name_session(struct recorder *recorder)
{
	time_t now = time(NULL);
	uint64_t unique = now_ns();
	struct tm utc;
	size_t length = strftime(recorder->session, sizeof(recorder->session), "%Y%m%dT%H%M%SZ",
				 gmtime_r(&now, &utc));

	/* The clock will do on a host that has no entropy yet. */
	if (getrandom(&unique, sizeof(unique), GRND_NONBLOCK) < 0)
		unique ^= (uint64_t)getpid();
	snprintf(recorder->session + length, sizeof(recorder->session) - length, "-%016" PRIx64,
		 unique);
	recorder->part = 0;
	recorder->previous[0] = recorder->name[0] = '\0';
}

static void note_gap(struct recorder *recorder, int err, uint64_t now)
{
	recorder->figures.gaps++;
	recorder->retry_ns = now + RETRY_NS;
	/* The missing number tells a reader that frees are missing too. */
	recorder->part++;
	if (err == recorder->logged_error)
		return;
	recorder->logged_error = err;
	log_line("the recording in %s has a gap (%s); %s. Everything else carries on",
		 recorder->options.directory, err == -EAGAIN ? "the disk is slow" : strerror(-err),
		 err == -ENOSPC || err == -EDQUOT ? "free some space, or lower --record-size" :
		 err == -EFBIG			  ? "raise --record-size" :
		 err == -EAGAIN			  ? "raise --sample-bytes" :
						    "check the disk");
}

static int begin_part(struct recorder *recorder, struct stream *stream, uint64_t now)
{
	struct trace_header header = recorder->options.header;
	char name[PART_NAME_SIZE];
	int err;

	if (!recorder->session[0])
		name_session(recorder);
	prune(recorder);
	recorder->fd = parts__create(recorder->directory, recorder->session, recorder->part, name);
	if (recorder->fd < 0)
		return recorder->fd;
	claim_for_trace(recorder->fd);
	err = output__compress_to(recorder->fd, SPARE_SHARES * share(recorder), &recorder->output);
	if (err) {
		unlinkat(recorder->directory, name, 0);
		close(recorder->fd);
		return err;
	}
	memcpy(recorder->previous, recorder->name, PART_NAME_SIZE);
	memcpy(recorder->name, name, PART_NAME_SIZE);
	header.session = recorder->session;
	header.part = recorder->part++;
	recorder->writer = writer__new(stream, recorder->output, &header);
	recorder->begun_ns = recorder->flushed_ns = now;
	recorder->figures.is_recording = true;
	writer__flush(recorder->writer);
	recorder->options.restate(recorder->options.context, writer__listener(recorder->writer));
	writer__flush(recorder->writer);
	output__wait(recorder->output);
	return 0;
}

static int end_part(struct recorder *recorder)
{
	int err;

	writer__flush(recorder->writer);
	err = output__close(recorder->output);
	/* On a full disk, each retry would leave another. */
	if (lseek(recorder->fd, 0, SEEK_CUR) == 0) {
		unlinkat(recorder->directory, recorder->name, 0);
		memcpy(recorder->name, recorder->previous, PART_NAME_SIZE);
	}
	if (close(recorder->fd) && !err)
		err = -errno;
	writer__free(recorder->writer);
	recorder->writer = NULL;
	recorder->output = NULL;
	recorder->figures.is_recording = false;
	return err;
}

static void save(struct recorder *recorder, uint64_t now)
{
	parts__save(recorder->directory, recorder->previous);
	parts__save(recorder->directory, recorder->name);
	recorder->figures.saves++;
	recorder->saved_ns = now;
	recorder->save_ns = 0;
	log_line("out of memory in a traced process; the history is in %s/%s",
		 recorder->options.directory, recorder->name);
}

/* A program that retries a failed allocation must not rotate the first failure's history away. */
static bool is_save_due(struct recorder *recorder, uint64_t now, uint64_t ooms)
{
	if (ooms != recorder->ooms && !recorder->save_ns) {
		recorder->save_ns = now + SAVE_DELAY_NS;
		if (recorder->saved_ns && recorder->save_ns < recorder->saved_ns + SAVE_INTERVAL_NS)
			recorder->save_ns = recorder->saved_ns + SAVE_INTERVAL_NS;
	}
	recorder->ooms = ooms;
	return recorder->save_ns && now >= recorder->save_ns;
}

static bool is_part_over(struct recorder *recorder, uint64_t now)
{
	uint64_t size;

	if (now - recorder->flushed_ns < FLUSH_INTERVAL_NS)
		return false;
	recorder->flushed_ns = now;
	writer__flush(recorder->writer);
	size = (uint64_t)lseek(recorder->fd, 0, SEEK_CUR);
	recorder->figures.disk_bytes = recorder->closed_bytes + size;
	return size >= share(recorder) || now - recorder->begun_ns >= MAX_PART_AGE_NS ||
	       output__has_failed(recorder->output);
}

void recorder__update(struct recorder *recorder, struct model *model, uint64_t now, uint64_t ooms)
{
	bool saves = is_save_due(recorder, now, ooms);
	bool is_slow = recorder->output && output__is_backlogged(recorder->output);
	int err = 0;

	if (recorder->output && (is_slow || saves || is_part_over(recorder, now))) {
		err = end_part(recorder) ?: is_slow ? -EAGAIN : 0;
		if (!err)
			recorder->logged_error = 0;
	}
	if (saves && recorder->name[0])
		save(recorder, now);
	if (!err && !recorder->output && now >= recorder->retry_ns)
		err = begin_part(recorder, &model->stream, now);
	if (err)
		note_gap(recorder, err, now);
}

void recorder__finish(struct recorder *recorder, struct model *model, uint64_t ooms)
{
	uint64_t now = now_ns();
	int err = 0;

	if (recorder->output) {
		model__write_summary(model, recorder->writer);
		err = end_part(recorder);
	}
	if (err)
		note_gap(recorder, err, now);
	is_save_due(recorder, now, ooms);
	if (recorder->save_ns && recorder->name[0])
		save(recorder, now);
	recorder->session[0] = '\0';
}

const struct recorder_figures *recorder__figures(const struct recorder *recorder)
{
	return &recorder->figures;
}

int recorder__new(const struct recorder_options *options, struct recorder **result)
{
	int directory = parts__open_directory(options->directory);
	struct recorder *recorder;

	if (directory < 0)
		return directory;
	recorder = xcalloc(1, sizeof(*recorder));
	recorder->options = *options;
	recorder->directory = directory;
	*result = recorder;
	return 0;
}

void recorder__free(struct recorder *recorder)
{
	if (!recorder)
		return;
	if (recorder->output)
		end_part(recorder);
	close(recorder->directory);
	free(recorder);
}
