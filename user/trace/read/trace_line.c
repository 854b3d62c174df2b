#include "trace/read/trace_line.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/numbers.h"
#include "util/mem.h"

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

	if (has(fields, key) && attr__number(&fields->nodes[key]->attr, &value) && value <= limit)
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

static uint32_t decode_frames(struct fields *fields, const char *key, const struct frame **frames)
{
	const struct json_node *list = json_node__member(fields->root, key);
	bool is_python = !strcmp(key, "python");
	uint32_t count = 0;

	if (!list)
		return 0;
	for_each_child(node, list) {
		const struct frame frame = {
			.function = json_node__text(node, "function"),
			.module = json_node__text(node, "module"),
			.file = json_node__text(node, "file"),
			.offset = json_node__number(node, "offset"),
			.line = (uint32_t)json_node__number(node, "line"),
			.is_python = is_python,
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

/* A stack may name an earlier one for its native frames. */
static void make_whole(struct fields *fields, struct stack *stack)
{
	const struct json_node *whole = json_node__member(fields->root, "whole");
	const void *found = whole ? table__get(&fields->decoder->stacks,
					       json_node__number(whole, "native_of")) :
				    NULL;
	const struct stack *twin = found == &no_stack ? NULL : found;

	if (!twin)
		return;
	stack->native = twin->native;
	stack->native_count = twin->native_count;
	stack->truncated = !strcmp(json_node__text(whole, "truncated") ?: "", "true");
}

static void decode_stack(struct fields *fields)
{
	const struct frame **frames = xcalloc(fields->root->size, sizeof(void *));
	uint32_t native = decode_frames(fields, "native", frames);
	uint32_t python = decode_frames(fields, "python", frames + native);
	struct stack stack = { frames, frames + native, native, python,
			       .truncated = flag(fields, "truncated") };

	make_whole(fields, &stack);
	table__put(&fields->decoder->stacks, number(fields, KEY_ID, UINT64_MAX),
		   native || python || stack.truncated ?
			   (void *)catalog__stack(fields->decoder->catalog, &stack, NULL) :
			   &no_stack);
	free(frames);
}

/* What an event, a block and a reading have in common. */
static void decode_shared(struct fields *fields, struct item *item)
{
	struct trace_decoder *decoder = fields->decoder;

	if (item->kind == ITEM_EVENT || has(fields, KEY_EVENT_TYPE))
		item->event.type = catalog__type(decoder->catalog, text(fields, KEY_EVENT_TYPE));
	item->event.device =
		has(fields, KEY_DEVICE) ? (int)number(fields, KEY_DEVICE, INT_MAX) : NO_DEVICE;
	item->event.attrs.items = decoder->attrs;
	if (has(fields, KEY_ATTR))
		item->event.attrs.count =
			json_line__attrs(fields->parser, fields->nodes[KEY_ATTR], decoder->attrs);
	if (item->kind == ITEM_EVENT)
		item->event.device = event__device(decoder->catalog, &item->event);
	else if (item->event.type)
		item->event.device = memory_device(item->event.device, item->event.type, NULL);
	if (has(fields, KEY_STACK)) {
		const void *stack =
			table__get(&decoder->stacks, number(fields, KEY_STACK, UINT64_MAX));

		if (!stack)
			complain(fields, "stack", "the id of a stack on an earlier line");
		item->event.stack = stack == &no_stack ? NULL : stack;
	}
}

static void decode_event(struct fields *fields, struct item *item)
{
	uint64_t value;

	item->kind = ITEM_EVENT;
	event__set_kind(&item->event, fields->decoder->catalog, text(fields, KEY_EVENT));
	decode_shared(fields, item);
	item->event.name = optional_text(fields, KEY_NAME);
	item->event.time_ns = number(fields, KEY_TIME, INT64_MAX);
	item->event.address = optional_number(fields, KEY_PTR, UINT64_MAX);
	if (item->event.kind != EVENT_MALLOC)
		return;
	if (!attr_list__number(&item->event.attrs, "size", &value))
		complain(fields, "attr.size", "a whole number");
	if (!attr_list__number(&item->event.attrs, "allocation_id", &value))
		complain(fields, "attr.allocation_id", "a whole number");
}

static void add_attr(struct fields *fields, struct item *item, const char *key, enum key from)
{
	struct attr *attr = &fields->decoder->attrs[item->event.attrs.count];

	if (!has(fields, from) || attr_list__find(&item->event.attrs, key))
		return;
	*attr = fields->nodes[from]->attr;
	attr->key = key;
	item->event.attrs.count++;
}

static void decode_block(struct fields *fields, struct item *item)
{
	const char *state = text(fields, KEY_STATE);

	item->kind = ITEM_BLOCK_END;
	item->number = number(fields, KEY_ID, UINT64_MAX);
	item->state = !strcmp(state, "freed") ? BLOCK_FREED :
		      !strcmp(state, "live")  ? BLOCK_LIVE :
						BLOCK_UNKNOWN;
	if (item->state == BLOCK_LIVE && flag(fields, "left_at_exit"))
		item->state = BLOCK_LEFT;
	item->event.time_ns = item->state == BLOCK_FREED ?
				      number(fields, KEY_END, INT64_MAX) :
				      optional_number(fields, KEY_END, INT64_MAX);
	if (!fields->decoder->wants_whole_blocks)
		return;
	item->kind = ITEM_EVENT;
	item->event.kind = EVENT_MALLOC;
	decode_shared(fields, item);
	item->is_made_up = true;
	item->is_certain = item->state != BLOCK_UNKNOWN;
	item->end_ns = item->event.time_ns;
	item->event.time_ns = number(fields, KEY_START, item->end_ns ? item->end_ns : INT64_MAX);
	item->event.address = optional_number(fields, KEY_ADDR, UINT64_MAX);
	number(fields, KEY_SIZE, UINT64_MAX);
	add_attr(fields, item, "size", KEY_SIZE);
	add_attr(fields, item, "allocation_id", KEY_ID);
	add_attr(fields, item, "owner", KEY_OWNER);
}

static void decode_rare(struct fields *fields, const char *type, struct trace_line *line)
{
	struct catalog *catalog = fields->decoder->catalog;
	struct item *item = &line->item;
	const char *word;

	if (!strcmp(type, "process")) {
		word = optional_text(fields, KEY_STATE);
		item->kind = ITEM_PROCESS;
		item->event.name = json_node__text(fields->root, "comm");
		item->container_id =
			catalog__text(catalog, json_node__text(fields->root, "container_id"));
		item->cgroup = catalog__text(catalog, json_node__text(fields->root, "cgroup"));
		item->has_exited = word && !strcmp(word, "exited");
	} else if (!strcmp(type, "lost")) {
		word = json_node__text(fields->root, "cause");
		item->kind = ITEM_LOSS;
		item->cause = catalog__text(catalog, word ? word : "unknown");
		item->number = json_node__number(fields->root, "count");
		word = optional_text(fields, KEY_EVENT_TYPE);
		item->event.type = word ? catalog__type(catalog, word) : NULL;
		item->casts_doubt = flag(fields, "casts_doubt");
	} else if (!strcmp(type, "reading")) {
		item->number = reading_kind__parse(json_node__text(fields->root, "reading") ?: "");
		if (item->number == READING_OTHER)
			return;
		item->kind = ITEM_READING;
		item->has_exited = item->number == READING_EXIT;
		decode_shared(fields, item);
	} else if (!strcmp(type, "python_trace")) {
		word = json_node__text(fields->root, "func_info");
		item->kind = ITEM_SPAN;
		item->event.name = word ? word : "";
		item->start_ns = optional_number(fields, KEY_START, INT64_MAX);
		item->end_ns = optional_number(fields, KEY_END, INT64_MAX);
		item->is_sampled = flag(fields, "sampled");
	} else {
		line->header = strcmp(type, "header") ? NULL : fields->root;
		line->is_summary = !strcmp(type, "summary");
		if (!line->header && !line->is_summary)
			return;
		item->kind = ITEM_TIME;
	}
	item->event.time_ns = optional_number(fields, KEY_TIME, INT64_MAX);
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
		decode_event(&fields, &line->item);
	else if (!strcmp(type, "block"))
		decode_block(&fields, &line->item);
	else if (!strcmp(type, "stack"))
		decode_stack(&fields);
	else
		decode_rare(&fields, type, line);
	if (line->item.kind > ITEM_TIME) {
		line->item.pid = (pid_t)optional_number(&fields, KEY_PID, INT_MAX);
		line->item.event.tid = (pid_t)optional_number(&fields, KEY_TID, INT_MAX);
	}
	return fields.problem;
}
