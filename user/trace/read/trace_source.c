/* A trace with events is in time order, and streams. One with only blocks is in the order of their
 * ends, so it is sorted first; so is one whose header does not say what it holds.
 */
#include "trace/read/trace_source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "trace/read/sorter.h"
#include "trace/read/trace_line.h"
#include "util/log.h"
#include "util/mem.h"

#define NEWEST_FORMAT 1

/* At one instant, memory is given back before it is taken again, and an exit comes last. */
enum rank {
	RANK_END,
	RANK_OTHER,
	RANK_LATE_END,
	RANK_EXIT
};

/* The line of a block left at an exit, an exec or the stop has no time: the next line of another
 * type gives it. */
struct leftover {
	uint64_t id;
	pid_t pid;
	enum block_state state;
};

struct trace_source {
	struct source source;
	struct lines lines;
	struct json_stream *json;
	uint64_t line_number;
	struct trace_decoder decoder;
	struct trace_line line;
	struct item block_end;
	struct sorter *sorter;
	struct leftover *leftovers;
	size_t leftover_count, leftovers_given;
	uint64_t earliest_ns, latest_ns;
	bool is_giving_leftovers, is_at_end, has_mallocs;
};

static int read_line(struct trace_source *trace)
{
	struct lines *lines = &trace->lines;
	struct parsed_line parsed;
	const char *problem = NULL;
	int err = json_stream__next(trace->json, &parsed);

	if (err)
		return err;
	if (parsed.number) {
		trace->line_number = parsed.number;
		problem = trace_decoder__decode(&trace->decoder, &parsed, &trace->line);
	}
	if (problem && (!parsed.lacks_ending || !parsed.problem || parsed.number == 1))
		return lines__refuse(lines, parsed.number, problem);
	if (problem)
		lines__warn_cut_short(lines, parsed.number);
	if (problem || !parsed.number) {
		trace->line = (struct trace_line){ 0 };
		trace->is_at_end = true;
		trace->source.is_cut_short = lines->is_cut_short;
	}
	return 0;
}

static int check_format(const struct trace_source *trace)
{
	uint64_t format = json_node__number(trace->line.header, "format");
	const char *version = json_node__text(trace->line.header, "version");

	if (!format)
		return lines__refuse(&trace->lines, trace->line_number,
				     "a trace starts with a header line that gives its format; "
				     "is this one, and whole?");
	if (format <= NEWEST_FORMAT)
		return 0;
	log_line("%s is in format %" PRIu64 ", from memscope-bpf %.40s, and this version reads "
		 "format %d; upgrade memscope-bpf",
		 trace->lines.name, format, version ? version : "?", NEWEST_FORMAT);
	return -ENOTSUP;
}

static const char *header_text(struct trace_source *trace, const char *key)
{
	return catalog__text(trace->decoder.catalog, json_node__text(trace->line.header, key));
}

static int check_later_header(struct trace_source *trace)
{
	if (trace->source.session && trace->source.session == header_text(trace, "session")) {
		trace->source.part = json_node__number(trace->line.header, "part");
		return check_format(trace);
	}
	return lines__refuse(&trace->lines, trace->line_number,
			     "another trace starts here; give each as a file of its own");
}

/* Returns whether the line's item is to be given now. */
static bool take_line(struct trace_source *trace)
{
	struct item *item = &trace->line.item;
	bool is_block = item->kind == ITEM_BLOCK_END || item->is_made_up;
	uint64_t written_ns = item->is_made_up ? item->end_ns : item->event.time_ns;

	trace->source.is_complete |= trace->line.is_summary;
	if (item->event.time_ns > trace->latest_ns)
		trace->latest_ns = item->event.time_ns;
	if (written_ns > trace->latest_ns)
		trace->latest_ns = written_ns;
	if (is_block && !written_ns) {
		trace->leftovers = array_grow(trace->leftovers, trace->leftover_count,
					      sizeof(*trace->leftovers));
		trace->leftovers[trace->leftover_count++] =
			(struct leftover){ item->number, item->pid, item->state };
		return item->is_made_up;
	}
	if (!item->event.time_ns)
		item->event.time_ns = trace->latest_ns;
	/* A later part repeats old blocks. At their own times, those survivors would look like
	 * growth. */
	if (item->event.time_ns < trace->earliest_ns)
		item->event.time_ns = trace->earliest_ns;
	trace->is_giving_leftovers =
		trace->is_at_end || (written_ns && !is_block) || item->has_exited;
	/* Its FREE event has said all there is to say. */
	if (item->kind == ITEM_BLOCK_END && item->state == BLOCK_FREED)
		item->kind = ITEM_TIME;
	return !trace->is_giving_leftovers && item->kind != ITEM_NONE;
}

static const struct item *give_leftover(struct trace_source *trace)
{
	const struct leftover *leftover = &trace->leftovers[trace->leftovers_given++];
	const struct item *next = &trace->line.item;
	/* Not every trace says so on the block's own line. */
	bool is_left =
		leftover->state == BLOCK_LIVE && next->has_exited && next->pid == leftover->pid;

	trace->block_end = (struct item){ .kind = ITEM_BLOCK_END,
					  .state = is_left ? BLOCK_LEFT : leftover->state,
					  .event.time_ns = trace->latest_ns,
					  .number = leftover->id,
					  .pid = leftover->pid };
	return &trace->block_end;
}

static int next_as_written(struct source *source, const struct item **item)
{
	struct trace_source *trace = (struct trace_source *)source;

	*item = &trace->line.item;
	while (!trace->is_giving_leftovers) {
		int err = read_line(trace);

		if (!err && trace->line.header)
			err = check_later_header(trace);
		if (err || take_line(trace))
			return err;
	}
	if (trace->leftovers_given < trace->leftover_count) {
		*item = give_leftover(trace);
		return 0;
	}
	trace->leftover_count = trace->leftovers_given = 0;
	trace->is_giving_leftovers = false;
	if (trace->is_at_end)
		*item = NULL;
	return 0;
}

static int sorter_end(struct trace_source *trace, const struct item *opening)
{
	struct attr attrs[] = { *attr_list__find(&opening->event.attrs, "size"),
				*attr_list__find(&opening->event.attrs, "allocation_id") };
	struct item end = *opening;

	end.kind = opening->state == BLOCK_FREED ? ITEM_EVENT : ITEM_BLOCK_END;
	end.is_made_up = end.kind == ITEM_EVENT;
	end.event.kind = EVENT_FREE;
	end.event.time_ns = opening->end_ns;
	end.event.stack = NULL;
	end.event.attrs = (struct attr_list){ attrs, ARRAY_SIZE(attrs) };
	return sorter__add(trace->sorter, &end,
			   end.event.time_ns > opening->event.time_ns && end.is_made_up ?
				   RANK_END :
				   RANK_LATE_END);
}

static int sort(struct trace_source *trace)
{
	const struct item *item;
	int err = 0;

	trace->sorter = sorter__new();
	trace->decoder.wants_whole_blocks = true;
	while (!err && !(err = next_as_written(&trace->source, &item)) && item) {
		trace->has_mallocs |= item->kind == ITEM_EVENT && !item->is_made_up &&
				      item->event.kind == EVENT_MALLOC;
		err = sorter__add(trace->sorter, item,
				  item->has_exited	       ? RANK_EXIT :
				  item->kind == ITEM_BLOCK_END ? RANK_LATE_END :
								 RANK_OTHER);
		if (!err && item->is_made_up && item->end_ns)
			err = sorter_end(trace, item);
	}
	return err;
}

static int next_sorted(struct source *source, const struct item **result)
{
	struct trace_source *trace = (struct trace_source *)source;
	struct item *item;
	int err;

	do {
		err = sorter__next(trace->sorter, &item);
	} while (item && item->is_made_up && trace->has_mallocs);
	*result = item;
	return err;
}

static void free_trace(struct source *source)
{
	struct trace_source *trace = (struct trace_source *)source;

	json_stream__free(trace->json);
	lines__close(&trace->lines);
	trace_decoder__clear(&trace->decoder);
	sorter__free(trace->sorter);
	free(trace->leftovers);
	free(trace);
}

/* Beside events, these lines are over a third of a trace and say nothing new. One that is not as
 * the tracer writes it, or is cut or joined to the next, is still parsed.
 */
static bool is_freed_block(const char *text, size_t length)
{
	static const char start[] = "{\"type\":\"block\",", end[] = ",\"stack\":";
	const char *last;

	if (strncmp(text, start, strlen(start)) != 0 || text[length - 1] != '}')
		return false;
	last = memrchr(text, ',', length);
	return !strncmp(last, end, strlen(end)) && strstr(text, ",\"state\":\"freed\",") &&
	       !strstr(text + 1, "{\"type\":");
}

static bool lists(const struct json_node *list, const char *word)
{
	for_each_child(item, list)
		if (item->attr.type == ATTR_TEXT && !strcmp(item->attr.as_text, word))
			return true;
	return false;
}

int trace_source__open(struct lines *lines, struct catalog *catalog, struct source **source)
{
	struct trace_source *trace = xcalloc(1, sizeof(*trace));
	const struct json_node *options, *emit;
	int err;

	*source = &trace->source;
	trace->source = (struct source){ .next = next_as_written, .free = free_trace };
	trace->lines = *lines;
	trace->json = json_stream__new(&trace->lines);
	trace_decoder__init(&trace->decoder, catalog);
	err = read_line(trace);
	if (err || (err = check_format(trace)))
		return err;
	options = json_node__member(trace->line.header, "options");
	trace->source.run.host = header_text(trace, "host");
	trace->source.session = header_text(trace, "session");
	trace->source.part = json_node__number(trace->line.header, "part");
	trace->source.start_ns = trace->line.item.event.time_ns;
	if (trace->source.part)
		trace->earliest_ns = trace->source.start_ns;
	emit = json_node__member(options, "emit");
	if (emit && lists(emit, "event")) {
		json_stream__skip(trace->json, is_freed_block);
		return 0;
	}
	if (emit && emit->shape == JSON_ARRAY && !lists(emit, "block"))
		log_line(
			"%s: warning: it has no blocks to count; trace with event or block in --emit",
			lines->name);
	trace->source.next = next_sorted;
	return sort(trace);
}
