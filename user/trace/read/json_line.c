#include "trace/read/json_line.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

#include "util/numbers.h"
#include "util/mem.h"

#define SPARE_ATTRS 4
#define ARRAY_TEXT_SIZE 256

struct json_line {
	yajl_handle yajl;
	char *text;
	size_t length;
	struct json_node *nodes;
	size_t count, capacity;
	size_t open[MAX_JSON_DEPTH];
	size_t depth;
	size_t closed_at; /* how far into the line the last container ended */
	const char *key;
	const char *problem;
	char **copies; /* of text that is not in the line as it stands */
	size_t copy_count;
};

static const char not_an_object[] = "this is not one JSON object; mend or delete the line";

static const char *copy(struct json_line *parser, const void *text, size_t length)
{
	parser->copies = array_grow(parser->copies, parser->copy_count, sizeof(char *));
	parser->copies[parser->copy_count] = memcpy(xcalloc(length + 1, 1), text, length);
	return parser->copies[parser->copy_count++];
}

/* A string without escapes lies in the line, and yajl is already past its closing quote. */
static inline const char *keep(struct json_line *parser, const unsigned char *text, size_t length)
{
	size_t offset = (uintptr_t)text - (uintptr_t)parser->text;

	if (offset >= parser->length)
		return copy(parser, text, length);
	parser->text[offset + length] = '\0';
	return parser->text + offset;
}

static inline struct json_node *add(struct json_line *parser)
{
	struct json_node *node;

	if (parser->count == parser->capacity) {
		parser->capacity = 2 * parser->capacity + 64;
		parser->nodes = xreallocarray(parser->nodes, parser->capacity, sizeof(*node));
	}
	node = &parser->nodes[parser->count++];
	*node = (struct json_node){ .attr.key = parser->key, .size = 1 };
	parser->key = "";
	return node;
}

static inline int add_text(struct json_line *parser, const char *text)
{
	struct attr *attr = &add(parser)->attr;

	attr->type = ATTR_TEXT;
	attr->as_text = text;
	return true;
}

static int on_null(void *parser)
{
	add(parser);
	return true;
}

static int on_boolean(void *parser, int value)
{
	return add_text(parser, value ? "true" : "false");
}

static int on_number(void *parser, const char *text, size_t length)
{
	struct attr *attr = &add(parser)->attr;

	if (!parse_integer(text, length, attr)) {
		attr->type = ATTR_TEXT;
		attr->as_text = copy(parser, text, length);
	}
	return true;
}

static int on_string(void *parser, const unsigned char *text, size_t length)
{
	return add_text(parser, keep(parser, text, length));
}

static int on_key(void *context, const unsigned char *text, size_t length)
{
	struct json_line *parser = context;

	parser->key = keep(parser, text, length);
	return true;
}

static int open_container(struct json_line *parser, enum json_shape shape)
{
	if (parser->depth == MAX_JSON_DEPTH) {
		parser->problem = "JSON nests deeper than 32 levels; is this a trace?";
		return false;
	}
	parser->open[parser->depth++] = parser->count;
	add(parser)->shape = shape;
	return true;
}

static int on_object(void *parser)
{
	return open_container(parser, JSON_OBJECT);
}

static int on_array(void *parser)
{
	return open_container(parser, JSON_ARRAY);
}

static int on_close(void *context)
{
	struct json_line *parser = context;
	size_t first = parser->open[--parser->depth];

	parser->closed_at = yajl_get_bytes_consumed(parser->yajl);
	parser->nodes[first].size = (uint32_t)(parser->count - first);
	return true;
}

struct json_line *json_line__new(void)
{
	static const yajl_callbacks callbacks = {
		.yajl_null = on_null,
		.yajl_boolean = on_boolean,
		.yajl_number = on_number,
		.yajl_string = on_string,
		.yajl_start_map = on_object,
		.yajl_map_key = on_key,
		.yajl_end_map = on_close,
		.yajl_start_array = on_array,
		.yajl_end_array = on_close,
	};
	struct json_line *parser = xcalloc(1, sizeof(*parser));

	parser->yajl = yajl_alloc(&callbacks, NULL, parser);
	yajl_config(parser->yajl, yajl_allow_multiple_values, 1);
	/* Every writer makes bytes that are not UTF-8 harmless. */
	yajl_config(parser->yajl, yajl_dont_validate_strings, 1);
	return parser;
}

void json_line__reset(struct json_line *parser)
{
	parser->count = 0;
	while (parser->copy_count)
		free(parser->copies[--parser->copy_count]);
}

void json_line__free(struct json_line *parser)
{
	if (!parser)
		return;
	json_line__reset(parser);
	yajl_free(parser->yajl);
	free(parser->copies);
	free(parser->nodes);
	free(parser);
}

const char *json_line__parse(struct json_line *parser, char *text, size_t length, size_t *root)
{
	while (length && (text[length - 1] == ' ' || text[length - 1] == '\t'))
		length--;
	/* yajl would keep an unfinished token for the next line. */
	if (!length || text[length - 1] != '}')
		return not_an_object;
	*root = parser->count;
	parser->text = text;
	parser->length = length;
	parser->key = "";
	if (yajl_parse(parser->yajl, (unsigned char *)text, length) != yajl_status_ok)
		return parser->problem ? parser->problem : not_an_object;
	if (parser->depth || parser->count == *root || parser->nodes[*root].shape != JSON_OBJECT ||
	    parser->nodes[*root].size != parser->count - *root || parser->closed_at != length)
		return not_an_object;
	return NULL;
}

const struct json_node *json_line__node(const struct json_line *parser, size_t index)
{
	return &parser->nodes[index];
}

static const char *array_text(struct json_line *parser, const struct json_node *array)
{
	char text[ARRAY_TEXT_SIZE + sizeof(",-9223372036854775808]")] = "[";
	size_t length = 1;

	for_each_child(item, array) {
		if (length > ARRAY_TEXT_SIZE ||
		    (item->attr.type != ATTR_UNSIGNED && item->attr.type != ATTR_SIGNED))
			return NULL;
		length += (size_t)snprintf(text + length, sizeof(text) - length,
					   item->attr.type == ATTR_SIGNED ? "%s%" PRId64 :
									    "%s%" PRIu64,
					   length > 1 ? "," : "", item->attr.as_unsigned);
	}
	text[length++] = ']';
	return copy(parser, text, length);
}

size_t json_line__attrs(struct json_line *parser, const struct json_node *object,
			struct attr attrs[MAX_SAVED_ATTRS])
{
	size_t count = 0;

	for_each_child(member, object) {
		struct attr *attr = &attrs[count];

		*attr = member->attr;
		if (member->shape == JSON_ARRAY) {
			attr->as_text = array_text(parser, member);
			attr->type = attr->as_text ? ATTR_TEXT : ATTR_NULL;
		}
		if (++count == MAX_SAVED_ATTRS - SPARE_ATTRS)
			break;
	}
	return count;
}

const struct json_node *json_node__member(const struct json_node *object, const char *key)
{
	if (!object)
		return NULL;
	for_each_child(member, object)
		if (!strcmp(member->attr.key, key))
			return member;
	return NULL;
}

const char *json_node__text(const struct json_node *object, const char *key)
{
	const struct json_node *member = json_node__member(object, key);

	return member && member->attr.type == ATTR_TEXT ? member->attr.as_text : NULL;
}

uint64_t json_node__number(const struct json_node *object, const char *key)
{
	const struct json_node *member = json_node__member(object, key);
	uint64_t value;

	return member && attr__number(&member->attr, &value) ? value : 0;
}
