#include "formats/read/trace_line.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/read/values.h"
#include "util/mem.h"
#include "util/pod.h"

/* The keys of the frequent lines, which are found in one pass. Rare lines search by name. */
enum key {
	KEY_OTHER,
	KEY_TYPE,
	KEY_ID,
	KEY_EVENT,
	KEY_EVENT_TYPE,
	KEY_NAME,
	KEY_TIME,
	KEY_START,
	KEY_END,
	KEY_PID,
	KEY_TID,
	KEY_DEVICE,
	KEY_PTR,
	KEY_ADDR,
	KEY_SIZE,
	KEY_STATE,
	KEY_OWNER,
	KEY_ATTR,
	KEY_STACK,
	KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {
	"",	    "type",   "id",    "event", "event_type", "name", "time_ns",
	"start_ns", "end_ns", "pid",   "tid",	"device",     "ptr",  "addr",
	"size",	    "state",  "owner", "attr",	"stack",
};

struct fields {
	struct trace_decoder *decoder;
	struct json_line *parser;
	const struct json_node *root;
	const struct json_node *nodes[KEY_COUNT];
	const char *problem; /* the first */
};

/* Stands for a stack that is defined but empty. */
static char no_stack;

static size_t find_slot(const struct trace_decoder *decoder, const char *key)
{
	size_t slot = 0;

	for (const char *c = key; *c; c++)
		slot = slot * 31 + (unsigned char)*c;
	for (slot %= TRACE_KEY_SLOTS; decoder->key_slots[slot]; slot = (slot + 1) % TRACE_KEY_SLOTS)
		if (!strcmp(key_names[decoder->key_slots[slot]], key))
			break;
	return slot;
}

void trace_decoder__init(struct trace_decoder *decoder, struct catalog *catalog)
{
	*decoder = (struct trace_decoder){ .catalog = catalog };
	for (size_t key = KEY_OTHER + 1; key < KEY_COUNT; key++)
		decoder->key_slots[find_slot(decoder, key_names[key])] = (uint8_t)key;
}

void trace_decoder__clear(struct trace_decoder *decoder)
{
	table__clear(&decoder->stacks, NULL);
}

static void complain(struct fields *fields, const char *key, const char *expected)
{
	struct trace_decoder *decoder = fields->decoder;

	if (fields->problem)
		return;
	snprintf(decoder->problem, sizeof(decoder->problem),
		 "\"%s\" must be %s; mend or delete the line", key, expected);
	fields->problem = decoder->problem;
}

static bool has(const struct fields *fields, enum key key)
{
	const struct json_node *node = fields->nodes[key];

	return node && (node->attr.type != ATTR_NULL || node->shape != JSON_SCALAR);
}

static uint64_t number(struct fields *fields, enum key key, uint64_t limit)
{
	uint64_t value = 0;

	if (has(fields, key) && attr_number(&fields->nodes[key]->attr, &value) && value <= limit)
		return value;
	complain(fields, key_names[key], "a whole number within range");
	return 0;
}

static uint64_t optional_number(struct fields *fields, enum key key, uint64_t limit)
{
	return has(fields, key) ? number(fields, key, limit) : 0;
}

static const char *text(struct fields *fields, enum key key)
{
	if (has(fields, key) && fields->nodes[key]->attr.type == ATTR_TEXT)
		return fields->nodes[key]->attr.as_text;
	complain(fields, key_names[key], "a string");
	return "";
}

static const char *optional_text(struct fields *fields, enum key key)
{
	return has(fields, key) ? text(fields, key) : NULL;
}

static bool flag(const struct fields *fields, const char *key)
{
	const char *value = json_node__text(fields->root, key);

	return value && !strcmp(value, "true");
}

static uint32_t decode_frames(struct fields *fields, const char *key,
			      const struct saved_frame **frames)
{
	const struct json_node *list = json_node__member(fields->root, key);
	uint32_t count = 0;

	if (!list)
		return 0;
	for_each_child(node, list) {
		const struct saved_frame frame = {
			.function = json_node__text(node, "function"),
			.module = json_node__text(node, "module"),
			.file = json_node__text(node, "file"),
			.offset = json_node__number(node, "offset"),
			.line = json_node__number(node, "line"),
			.is_entry = !strcmp(json_node__text(node, "entry") ?: "", "true")
		};

		if (count == MAX_SAVED_FRAMES) {
			complain(fields, key, "at most 4096 frames");
			break;
		}
		frames[count++] = catalog__frame(fields->decoder->catalog, &frame);
	}
	return count;
}

static void decode_stack(struct fields *fields)
{
	const struct saved_frame **frames = xcalloc(fields->root->size, sizeof(void *));
	uint32_t native = decode_frames(fields, "native", frames);
	uint32_t python = decode_frames(fields, "python", frames + native);
	const struct saved_stack *stack = catalog__stack(fields->decoder->catalog, frames, native,
							 python, flag(fields, "truncated"));

	table__put(&fields->decoder->stacks, number(fields, KEY_ID, UINT64_MAX),
		   stack ? (void *)stack : &no_stack);
	free(frames);
}

/* What an event and a block have in common. */
static void decode_shared(struct fields *fields, struct record *record)
{
	struct trace_decoder *decoder = fields->decoder;

	record->kind = RECORD_EVENT;
	record->type = catalog__text(decoder->catalog, text(fields, KEY_EVENT_TYPE));
	record->device =
		has(fields, KEY_DEVICE) ? (int)number(fields, KEY_DEVICE, INT_MAX) : NO_DEVICE;
	record->attrs.items = decoder->attrs;
	if (has(fields, KEY_ATTR))
		record->attrs.count =
			json_line__attrs(fields->parser, fields->nodes[KEY_ATTR], decoder->attrs);
	if (has(fields, KEY_STACK)) {
		const void *stack =
			table__get(&decoder->stacks, number(fields, KEY_STACK, UINT64_MAX));

		if (!stack)
			complain(fields, "stack", "the id of a stack on an earlier line");
		record->stack = stack == &no_stack ? NULL : stack;
	}
}

/* A FREE has no space; if its block is known, the replay gives it that block's device. */
static void place_in_pool(struct record *record, const char *type)
{
	if (type && record->device == NO_DEVICE)
		record->device =
			memory_device(NO_DEVICE, type, saved_attrs__text(&record->attrs, "space"));
}

static bool is_about_its_type(const char *event)
{
	return !strcmp(event, "MALLOC") || !strcmp(event, "FREE") ||
	       !strcmp(event, "MALLOC_FAILED");
}

static void decode_event(struct fields *fields, struct record *record)
{
	uint64_t value;

	decode_shared(fields, record);
	record->event = catalog__text(fields->decoder->catalog, text(fields, KEY_EVENT));
	record->name = optional_text(fields, KEY_NAME);
	record->time_ns = number(fields, KEY_TIME, INT64_MAX);
	record->address = optional_number(fields, KEY_PTR, UINT64_MAX);
	place_in_pool(record, is_about_its_type(record->event) ?
				      record->type :
				      saved_attrs__text(&record->attrs, "pool"));
	if (strcmp(record->event, "MALLOC") != 0)
		return;
	if (!saved_attrs__number(&record->attrs, "size", &value))
		complain(fields, "attr.size", "a whole number");
	if (!saved_attrs__number(&record->attrs, "allocation_id", &value))
		complain(fields, "attr.allocation_id", "a whole number");
}

static void add_attr(struct fields *fields, struct record *record, const char *key, enum key from)
{
	struct attr *attr = &fields->decoder->attrs[record->attrs.count];

	if (!has(fields, from) || saved_attrs__find(&record->attrs, key))
		return;
	*attr = fields->nodes[from]->attr;
	attr->key = key;
	record->attrs.count++;
}

static void decode_block(struct fields *fields, struct record *record)
{
	const char *state = text(fields, KEY_STATE);

	record->kind = RECORD_BLOCK_END;
	record->number = number(fields, KEY_ID, UINT64_MAX);
	record->state = !strcmp(state, "freed") ? BLOCK_FREED :
			!strcmp(state, "live")	? BLOCK_LIVE :
						  BLOCK_UNKNOWN;
	record->time_ns = record->state == BLOCK_FREED ?
				  number(fields, KEY_END, INT64_MAX) :
				  optional_number(fields, KEY_END, INT64_MAX);
	if (!fields->decoder->wants_whole_blocks)
		return;
	decode_shared(fields, record);
	record->event = catalog__text(fields->decoder->catalog, "MALLOC");
	place_in_pool(record, record->type);
	record->is_made_up = true;
	record->is_certain = record->state != BLOCK_UNKNOWN;
	record->end_ns = record->time_ns;
	record->time_ns = number(fields, KEY_START, record->end_ns ? record->end_ns : INT64_MAX);
	record->address = optional_number(fields, KEY_ADDR, UINT64_MAX);
	number(fields, KEY_SIZE, UINT64_MAX);
	add_attr(fields, record, "size", KEY_SIZE);
	add_attr(fields, record, "allocation_id", KEY_ID);
	add_attr(fields, record, "owner", KEY_OWNER);
}

static void decode_rare(struct fields *fields, const char *type, struct trace_line *line)
{
	struct catalog *catalog = fields->decoder->catalog;
	struct record *record = &line->record;
	char pod_uid[POD_UID_SIZE];
	const char *word;

	if (!strcmp(type, "process")) {
		word = optional_text(fields, KEY_STATE);
		record->kind = RECORD_PROCESS;
		record->name = json_node__text(fields->root, "comm");
		record->type =
			catalog__text(catalog, json_node__text(fields->root, "container_id"));
		if (*find_pod_uid(json_node__text(fields->root, "cgroup") ?: "", pod_uid))
			record->pod_uid = catalog__text(catalog, pod_uid);
		record->has_exited = word && !strcmp(word, "exited");
	} else if (!strcmp(type, "lost")) {
		word = json_node__text(fields->root, "cause");
		record->kind = RECORD_LOSS;
		record->type = catalog__text(catalog, word ? word : "unknown");
		record->number = json_node__number(fields->root, "count");
		record->event = catalog__text(catalog, optional_text(fields, KEY_EVENT_TYPE));
		record->casts_doubt = flag(fields, "casts_doubt");
	} else if (!strcmp(type, "python_trace")) {
		word = json_node__text(fields->root, "func_info");
		record->kind = RECORD_SPAN;
		record->name = word ? word : "";
		record->start_ns = optional_number(fields, KEY_START, INT64_MAX);
		record->end_ns = optional_number(fields, KEY_END, INT64_MAX);
		record->is_sampled = flag(fields, "sampled");
	} else {
		line->header = strcmp(type, "header") ? NULL : fields->root;
		line->is_summary = !strcmp(type, "summary");
		if (!line->header && !line->is_summary)
			return;
		record->kind = RECORD_TIME;
	}
	record->time_ns = optional_number(fields, KEY_TIME, INT64_MAX);
}

const char *trace_decoder__decode(struct trace_decoder *decoder, const struct parsed_line *parsed,
				  struct trace_line *line)
{
	struct fields fields = { .decoder = decoder,
				 .parser = parsed->parser,
				 .root = parsed->root };
	const char *type;

	*line = (struct trace_line){ 0 };
	if (parsed->problem)
		return parsed->problem;
	for_each_child(node, fields.root)
		fields.nodes[decoder->key_slots[find_slot(decoder, node->attr.key)]] = node;
	type = text(&fields, KEY_TYPE);
	if (!strcmp(type, "event"))
		decode_event(&fields, &line->record);
	else if (!strcmp(type, "block"))
		decode_block(&fields, &line->record);
	else if (!strcmp(type, "stack"))
		decode_stack(&fields);
	else
		decode_rare(&fields, type, line);
	if (line->record.kind > RECORD_TIME) {
		line->record.pid = (pid_t)optional_number(&fields, KEY_PID, INT_MAX);
		line->record.tid = (pid_t)optional_number(&fields, KEY_TID, INT_MAX);
	}
	return fields.problem;
}
