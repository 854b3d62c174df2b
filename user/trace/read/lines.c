#include "trace/read/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define CHUNK_SIZE (64U << 10)
#define REDRAW_NS (100 * NS_PER_MS)
#define UTF8_MARK "\xef\xbb\xbf"

void progress__show(struct progress *progress)
{
	static const char bar[] = "##############################";
	int width = sizeof(bar) - 1;
	uint64_t now = now_ns();
	char text[128];

	if (now - progress->shown_ns < REDRAW_NS)
		return;
	progress->shown_ns = now;
	if (progress->total_bytes && progress->done_bytes <= progress->total_bytes) {
		double share = (double)progress->done_bytes / (double)progress->total_bytes;

		snprintf(text, sizeof(text), "[%-*.*s] %3d%%, %" PRIu64 " lines", width,
			 (int)(share * width), bar, (int)(share * 100), progress->lines);
	} else {
		snprintf(text, sizeof(text), "%" PRIu64 " lines", progress->lines);
	}
	log_status(text);
}

int lines__refuse(const struct lines *lines, uint64_t number, const char *problem)
{
	log_line("%s:%" PRIu64 ": %s", lines->name, number, problem);
	return -EINVAL;
}

void lines__warn_cut_short(struct lines *lines, uint64_t number)
{
	if (!lines->is_cut_short)
		log_line("%s:%" PRIu64
			 ": warning: the file is cut off here; using what comes before",
			 lines->name, number);
	lines->is_cut_short = true;
}

static int refuse_long_line(const struct lines *lines)
{
	return lines__refuse(lines, lines->number + 1,
			     "the line is longer than 8 MiB; is this a trace?");
}

static int fill(struct lines *lines)
{
	z_off_t position;
	int size, code;

	lines->end -= lines->start;
	memmove(lines->buffer, lines->buffer + lines->start, lines->end);
	lines->start = 0;
	if (lines->end + CHUNK_SIZE >= lines->capacity) {
		lines->capacity *= 2;
		lines->buffer = xreallocarray(lines->buffer, lines->capacity, 1);
	}
	size = gzread(lines->file, lines->buffer + lines->end, CHUNK_SIZE);
	gzerror(lines->file, &code);
	if (size < 0 && code != Z_BUF_ERROR) {
		log_line("cannot read %s: %s", lines->name,
			 code == Z_ERRNO ? strerror(errno) :
					   "its gzip data is damaged; copy it again");
		return -EIO;
	}
	lines->is_drained = size <= 0;
	lines->end += size > 0 ? (size_t)size : 0;
	lines->buffer[lines->end] = '\0';
	position = gzoffset(lines->file);
	if (position > 0) {
		lines->progress->done_bytes += (uint64_t)position - lines->position;
		lines->position = (uint64_t)position;
	}
	progress__show(lines->progress);
	return 0;
}

int lines__open(struct lines *lines, int fd, const char *name, struct progress *progress)
{
	int err;

	*lines = (struct lines){ .name = name,
				 .file = gzdopen(fd, "rb"),
				 .progress = progress,
				 .buffer = xcalloc(2, CHUNK_SIZE),
				 .capacity = 2UL * CHUNK_SIZE };
	if (!lines->file) {
		log_line("cannot read %s: %s", name, strerror(ENOMEM));
		close(fd);
		return -ENOMEM;
	}
	err = fill(lines);
	if (!strncmp(lines->buffer, UTF8_MARK, strlen(UTF8_MARK)))
		lines->start = strlen(UTF8_MARK);
	return err;
}

void lines__close(struct lines *lines)
{
	if (lines->file)
		gzclose(lines->file);
	free(lines->buffer);
	lines->file = NULL;
	lines->buffer = NULL;
}

int lines__next(struct lines *lines, char **line, size_t *length)
{
	size_t searched = 0;
	char *end;
	int code;

	while (!(end = memchr(lines->buffer + lines->start + searched, '\n',
			      lines->end - lines->start - searched)) &&
	       !lines->is_drained) {
		int err;

		searched = lines->end - lines->start;
		err = searched > MAX_LINE_BYTES ? refuse_long_line(lines) : fill(lines);
		if (err)
			return err;
	}
	*line = lines->buffer + lines->start;
	*length = end ? (size_t)(end - *line) : lines->end - lines->start;
	if (*length > MAX_LINE_BYTES)
		return refuse_long_line(lines);
	if (!end && !*length) {
		gzerror(lines->file, &code);
		if (code == Z_BUF_ERROR)
			lines__warn_cut_short(lines, lines->number + 1);
		*line = NULL;
		return 0;
	}
	lines->lacks_ending = !end;
	lines->start += *length + !!end;
	lines->number++;
	lines->progress->lines++;
	*length -= *length && (*line)[*length - 1] == '\r';
	(*line)[*length] = '\0';
	return 0;
}
