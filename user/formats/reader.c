/* Opens each input by what it starts with, and merges their records by time. */
#include "formats/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/read/dump.h"
#include "formats/read/replay.h"
#include "formats/read/trace_source.h"
#include "util/log.h"
#include "util/mem.h"

#define SQLITE_MAGIC "SQLite format 3"

struct run {
	struct saved_run saved;
	const char *session;
	size_t open_parts;
	uint64_t part; /* the one being read */
	bool has_begun, has_lost_an_ending, is_complete;
};

struct part {
	struct source *source;
	const char *name;
	struct run *run;
	const struct record *record; /* the next; NULL at the end */
};

struct reader {
	const struct inputs *inputs;
	struct catalog catalog;
	struct replay *replay;
	struct read_totals totals;
	struct progress progress;
	struct dump *dump;
	struct part *parts;
	struct run *runs;
	size_t part_count, run_count;
};

struct reader *reader__new(const struct inputs *inputs)
{
	struct reader *reader = xcalloc(1, sizeof(*reader));

	reader->inputs = inputs;
	reader->replay = replay__new(&reader->catalog, &inputs->filter, &reader->totals);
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
	catalog__clear(&reader->catalog);
	free(reader->parts);
	free(reader->runs);
	free(reader);
}

void reader__listen(struct reader *reader, struct listener *listener)
{
	replay__listen(reader->replay, listener);
}

const struct read_totals *reader__totals(const struct reader *reader)
{
	return &reader->totals;
}

static int refuse(const char *name, const char *problem)
{
	log_line("cannot read %s: %s", name, problem);
	return -EINVAL;
}

static int read_dump(struct reader *reader, struct lines *lines, bool is_file)
{
	const char *start = lines->buffer + lines->start;

	if (lines->start == lines->end)
		return refuse(lines->name, "it is empty; did the trace start?");
	if (!reader->dump) {
		reader->dump = dump__new(&reader->catalog);
		reader->parts[reader->part_count++] =
			(struct part){ .source = dump__source(reader->dump), .name = lines->name };
	}
	if (!strcmp(start, SQLITE_MAGIC))
		return is_file && gzdirect(lines->file) ?
			       dump__read_sqlite(reader->dump, lines->name, &reader->progress) :
			       refuse(lines->name, "give a database as a plain file, by its name");
	if (!strchr(start, '\n') && lines->start + strlen(start) < lines->end)
		return refuse(lines->name, "it is UTF-16, a workbook or other binary data; "
					   "give a trace, or save it as CSV in UTF-8");
	return dump__read_csv(reader->dump, lines);
}

static int open_input(struct reader *reader, const char *path, const struct stat *status)
{
	bool is_stdin = !strcmp(path, "-");
	const char *name = is_stdin ? "stdin" : path;
	int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct lines lines;
	int err;

	if (fd < 0)
		return refuse(name, strerror(errno));
	err = lines__open(&lines, fd, name, &reader->progress);
	if (!err &&
	    lines.buffer[lines.start + strspn(lines.buffer + lines.start, " \t\r\n")] == '{') {
		struct part *part = &reader->parts[reader->part_count++];

		part->name = name;
		return trace_source__open(&lines, &reader->catalog, &part->source);
	}
	if (!err)
		err = read_dump(reader, &lines, !is_stdin && S_ISREG(status->st_mode));
	lines__close(&lines);
	return err;
}

static int measure_input(struct reader *reader, struct stat *statuses, size_t index)
{
	const char *path = reader->inputs->paths[index];
	struct stat *status = &statuses[index];

	if (strcmp(path, "-") ? stat(path, status) : fstat(STDIN_FILENO, status))
		return refuse(path, strerror(errno));
	if (S_ISDIR(status->st_mode))
		return refuse(path, "it is a directory; name the files in it");
	for (size_t i = 0; i < index; i++)
		if (statuses[i].st_dev == status->st_dev && statuses[i].st_ino == status->st_ino)
			return refuse(path, "it is given twice, and would count twice");
	reader->progress.total_bytes += (uint64_t)status->st_size;
	return 0;
}

static int open_inputs(struct reader *reader)
{
	const struct inputs *inputs = reader->inputs;
	struct stat *statuses = xcalloc(inputs->count, sizeof(*statuses));
	int err = 0;

	for (size_t i = 0; i < inputs->count && !err; i++)
		err = measure_input(reader, statuses, i);
	for (size_t i = 0; i < inputs->count && !err; i++)
		err = open_input(reader, inputs->paths[i], &statuses[i]);
	free(statuses);
	return err;
}

static struct run *run_of(struct reader *reader, const struct source *source)
{
	struct run *run;

	for (size_t i = 0; source->session && i < reader->run_count; i++)
		if (reader->runs[i].session == source->session)
			return &reader->runs[i];
	run = &reader->runs[reader->run_count++];
	*run = (struct run){ .saved = source->run, .session = source->session };
	run->saved.id = reader->run_count;
	return run;
}

static void end_part(struct reader *reader, const struct part *part)
{
	const struct source *source = part->source;
	struct run *run = part->run;

	reader->totals.is_cut_short |= source->is_cut_short;
	run->has_lost_an_ending |= source->is_cut_short;
	run->is_complete |= source->is_complete;
	if (--run->open_parts)
		return;
	replay__end_run(reader->replay, &run->saved);
	reader->totals.is_cut_short |= !run->is_complete;
	if (!run->is_complete && !source->is_cut_short && !run->session)
		log_line(
			"%s: warning: it has no summary line, so the tracer was killed or still runs",
			part->name);
}

static int advance(struct reader *reader, struct part *part)
{
	int err = part->source->next(part->source, &part->record);

	if (!err && !part->record)
		end_part(reader, part);
	return err;
}

static void lower_origin(struct read_totals *totals, uint64_t time_ns)
{
	if (time_ns && (!totals->origin_ns || time_ns < totals->origin_ns))
		totals->origin_ns = time_ns;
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
				return refuse(part->name,
					      "a copy of this part is given too; leave one out");
	}
	for (struct part *part = reader->parts; part < reader->parts + reader->part_count; part++) {
		err = advance(reader, part);
		if (err)
			return err;
		lower_origin(&reader->totals, part->source->start_ns);
		lower_origin(&reader->totals, part->record ? part->record->time_ns : 0);
	}
	replay__begin(reader->replay);
	return 0;
}

/* The parts of one run follow one another, so only the first that is left competes. */
static bool is_waiting(const struct reader *reader, const struct part *part)
{
	for (size_t i = 0; part->run->open_parts > 1 && i < reader->part_count; i++) {
		const struct part *other = &reader->parts[i];

		if (other->record && other->run == part->run &&
		    other->source->part < part->source->part)
			return true;
	}
	return false;
}

static size_t list_competing(const struct reader *reader, struct part **competing)
{
	size_t count = 0;

	for (size_t i = 0; i < reader->part_count; i++)
		if (reader->parts[i].record && !is_waiting(reader, &reader->parts[i]))
			competing[count++] = &reader->parts[i];
	return count;
}

static void enter_part(struct reader *reader, const struct part *part)
{
	struct run *run = part->run;
	uint64_t number = part->source->part;

	if (run->has_begun && (number != run->part + 1 || run->has_lost_an_ending)) {
		log_line("%s: warning: the recording has a gap before part %" PRIu64
			 "; blocks from before it are unknown",
			 part->name, number);
		replay__gap(reader->replay, &run->saved);
	}
	run->part = number;
	run->has_begun = true;
	run->has_lost_an_ending = false;
}

static int refuse_overflow(const struct part *part)
{
	return refuse(
		part->name,
		part->record->kind == RECORD_LOSS ?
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
			if (competing[i]->record->time_ns < first->record->time_ns)
				first = competing[i];
		if (!first->run->has_begun || first->run->part != first->source->part)
			enter_part(reader, first);
		outcome = replay__record(reader->replay, &first->run->saved, first->record);
		if (outcome == REPLAY_PAST_END)
			break;
		err = outcome == REPLAY_TAKEN ? advance(reader, first) : refuse_overflow(first);
		if (!first->record)
			count = list_competing(reader, competing);
	}
	for (size_t i = 0; i < reader->run_count && !err; i++)
		replay__end_run(reader->replay, &reader->runs[i].saved);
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
