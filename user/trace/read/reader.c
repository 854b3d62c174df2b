/* Opens each input by what it starts with, and merges their items by time. */
#include "trace/read/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "trace/read/copies.h"
#include "trace/read/replay.h"
#include "trace/read/trace_source.h"
#include "util/log.h"
#include "util/mem.h"

struct recording {
	struct run run;
	const char *session;
	size_t open_parts;
	uint64_t part; /* the one being read */
	bool has_begun, has_lost_an_ending, is_complete;
};

struct part {
	struct source *source;
	const char *name;
	struct recording *run;
	const struct item *item; /* the next; NULL at the end */
};

struct reader {
	const struct inputs *inputs;
	struct stream stream;
	struct replay *replay;
	struct progress progress;
	struct source *other; /* all inputs that are not our traces */
	struct head *heads;
	struct part *parts;
	struct recording *runs;
	size_t part_count, run_count;
};

struct reader *reader__new(const struct inputs *inputs)
{
	struct reader *reader = xcalloc(1, sizeof(*reader));

	reader->inputs = inputs;
	reader->stream =
		(struct stream){ { .vocabulary = inputs->vocabulary }, .keeps_history = true };
	reader->heads = xcalloc(inputs->count, sizeof(*reader->heads));
	reader->parts = xcalloc(inputs->count, sizeof(*reader->parts));
	reader->runs = xcalloc(inputs->count, sizeof(*reader->runs));
	return reader;
}

void reader__free(struct reader *reader)
{
	if (!reader)
		return;
	for (size_t i = 0; i < reader->part_count; i++)
		reader->parts[i].source->free(reader->parts[i].source);
	replay__free(reader->replay);
	stream__clear(&reader->stream);
	free(reader->heads);
	free(reader->parts);
	free(reader->runs);
	free(reader);
}

struct stream *reader__stream(struct reader *reader)
{
	return &reader->stream;
}

static int refuse(const char *name, const char *problem)
{
	log_line("cannot read %s: %s", name, problem);
	return -EINVAL;
}

static int read_other(struct reader *reader, struct lines *lines, bool is_file)
{
	bool is_first = !reader->other;
	int err;

	if (lines->start == lines->end)
		return refuse(lines->name, "it is empty; did the trace start?");
	err = reader->inputs->read_other(&reader->other, &reader->stream.catalog, lines, is_file);
	if (is_first)
		reader->parts[reader->part_count++] =
			(struct part){ reader->other, .name = lines->name };
	return err;
}

static int open_input(struct reader *reader, const char *path, struct head *head)
{
	bool is_stdin = !strcmp(path, "-");
	const char *name = is_stdin ? "stdin" : path;
	int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct lines lines;
	int err;

	if (fd < 0)
		return refuse(name, strerror(errno));
	err = lines__open(&lines, fd, name, &reader->progress);
	if (!err && !head->is_file) {
		*head = (struct head){ name,
				       .size = lines.end < HEAD_SIZE ? lines.end : HEAD_SIZE };
		memcpy(head->bytes, lines.buffer, head->size);
		head__find_copy(head, reader->heads, reader->inputs->count);
	}
	if (!err && !head->is_copy &&
	    lines.buffer[lines.start + strspn(lines.buffer + lines.start, " \t\r\n")] == '{') {
		struct part *part = &reader->parts[reader->part_count++];

		part->name = name;
		return trace_source__open(&lines, &reader->stream.catalog, &part->source);
	}
	if (!err && !head->is_copy)
		err = read_other(reader, &lines, head->is_file);
	lines__close(&lines);
	return err;
}

static int look_at(struct reader *reader, size_t index)
{
	const char *path = reader->inputs->paths[index];
	bool is_stdin = !strcmp(path, "-");
	struct stat status;

	if (is_stdin ? fstat(STDIN_FILENO, &status) : stat(path, &status))
		return refuse(path, strerror(errno));
	if (S_ISDIR(status.st_mode))
		return refuse(path, "it is a directory; name the files in it");
	if (!is_stdin && S_ISREG(status.st_mode)) {
		head__read(&reader->heads[index], path);
		head__find_copy(&reader->heads[index], reader->heads, index);
	}
	reader->progress.total_bytes += (uint64_t)status.st_size;
	return 0;
}

static int open_inputs(struct reader *reader)
{
	const struct inputs *inputs = reader->inputs;

	int err = 0;

	for (size_t i = 0; i < inputs->count && !err; i++)
		err = look_at(reader, i);
	for (size_t i = 0; i < inputs->count && !err; i++)
		if (!reader->heads[i].is_copy)
			err = open_input(reader, inputs->paths[i], &reader->heads[i]);
	return err;
}

static struct recording *run_of(struct reader *reader, const struct source *source)
{
	struct recording *run;

	for (size_t i = 0; source->session && i < reader->run_count; i++)
		if (reader->runs[i].session == source->session)
			return &reader->runs[i];
	run = &reader->runs[reader->run_count++];
	*run = (struct recording){ .run = source->run, .session = source->session };
	run->run.id = reader->run_count;
	return run;
}

static void end_part(struct reader *reader, const struct part *part)
{
	const struct source *source = part->source;
	struct recording *run = part->run;

	reader->stream.is_cut_short |= source->is_cut_short;
	run->has_lost_an_ending |= source->is_cut_short;
	run->is_complete |= source->is_complete;
	if (--run->open_parts)
		return;
	if (reader->replay)
		replay__end_run(reader->replay, &run->run);
	reader->stream.is_cut_short |= !run->is_complete;
	if (!run->is_complete && !source->is_cut_short && !run->session)
		log_line(
			"%s: warning: it has no summary line, so the tracer was killed or still runs",
			part->name);
}

static int advance(struct reader *reader, struct part *part)
{
	int err = part->source->next(part->source, &part->item);

	if (!err && !part->item)
		end_part(reader, part);
	return err;
}

static void lower_origin(struct stream *stream, uint64_t time_ns)
{
	if (time_ns && (!stream->origin_ns || time_ns < stream->origin_ns))
		stream->origin_ns = time_ns;
}

static int start(struct reader *reader)
{
	int err = 0;

	for (size_t i = 0; i < reader->part_count; i++) {
		struct part *part = &reader->parts[i];

		part->run = run_of(reader, part->source);
		part->run->open_parts++;
		for (const struct part *other = reader->parts; other < part; other++)
			if (other->run == part->run && other->source->part == part->source->part)
				return refuse(
					part->name,
					"another file claims to be the same part; leave one out");
	}
	for (struct part *part = reader->parts; part < reader->parts + reader->part_count; part++) {
		err = advance(reader, part);
		if (err)
			return err;
		lower_origin(&reader->stream, part->source->start_ns);
		lower_origin(&reader->stream, part->item ? part->item->event.time_ns : 0);
	}
	reader->replay = replay__new(&reader->stream, &reader->inputs->filter);
	return 0;
}

/* The parts of one run follow one another, so only the first that is left competes. */
static bool is_waiting(const struct reader *reader, const struct part *part)
{
	for (size_t i = 0; part->run->open_parts > 1 && i < reader->part_count; i++) {
		const struct part *other = &reader->parts[i];

		if (other->item && other->run == part->run &&
		    other->source->part < part->source->part)
			return true;
	}
	return false;
}

static size_t list_competing(const struct reader *reader, struct part **competing)
{
	size_t count = 0;

	for (size_t i = 0; i < reader->part_count; i++)
		if (reader->parts[i].item && !is_waiting(reader, &reader->parts[i]))
			competing[count++] = &reader->parts[i];
	return count;
}

static void enter_part(struct reader *reader, const struct part *part)
{
	struct recording *run = part->run;
	uint64_t number = part->source->part;

	if (run->has_begun && (number != run->part + 1 || run->has_lost_an_ending)) {
		log_line("%s: warning: the recording has a gap before part %" PRIu64
			 "; blocks from before it are unknown",
			 part->name, number);
		replay__gap(reader->replay, &run->run);
	}
	run->part = number;
	run->has_begun = true;
	run->has_lost_an_ending = false;
}

static int refuse_overflow(const struct part *part)
{
	return refuse(
		part->name,
		part->item->kind == ITEM_LOSS ?
			"its counts of lost records add up to 2^63; mend or delete its \"lost\" lines" :
			"its blocks add up to 8 EiB, too much to count; leave the largest out with --max-size");
}

static int merge(struct reader *reader)
{
	struct part **competing = xcalloc(reader->part_count, sizeof(void *));
	size_t count = list_competing(reader, competing);
	int err = 0;

	while (count && !err) {
		struct part *first = competing[0];
		enum replay_outcome outcome;

		for (size_t i = 1; i < count; i++)
			if (competing[i]->item->event.time_ns < first->item->event.time_ns)
				first = competing[i];
		if (!first->run->has_begun || first->run->part != first->source->part)
			enter_part(reader, first);
		outcome = replay__item(reader->replay, &first->run->run, first->item);
		if (outcome == REPLAY_PAST_END)
			break;
		err = outcome == REPLAY_TAKEN ? advance(reader, first) : refuse_overflow(first);
		if (!first->item)
			count = list_competing(reader, competing);
	}
	for (size_t i = 0; i < reader->run_count && !err; i++)
		replay__end_run(reader->replay, &reader->runs[i].run);
	stream__advance(&reader->stream, reader->stream.start_ns);
	free(competing);
	return err;
}

int reader__run(struct reader *reader)
{
	int err = open_inputs(reader);

	if (!err)
		err = start(reader);
	if (!err)
		err = merge(reader);
	log_status(NULL);
	return err;
}
