/* Parses JSON objects, a line at a time, into a flat list of nodes, without allocating for each. */
#pragma once

#include "trace/read/item.h"

#define MAX_JSON_DEPTH 32

enum json_shape {
	JSON_SCALAR,
	JSON_OBJECT,
	JSON_ARRAY
};

/* A container's children follow it. Booleans and fractions are text. */
struct json_node {
	struct attr attr; /* the key is "" in an array; a container is ATTR_NULL */
	enum json_shape shape;
	uint32_t size; /* this node and all below it */
};

#define for_each_child(child, parent)                                                             \
	for (const struct json_node *(child) = (parent) + 1; (child) < (parent) + (parent)->size; \
	     (child) += (child)->size)

struct json_line;

struct json_line *json_line__new(void);
void json_line__free(struct json_line *parser);
/* Writes into @text, to which the nodes point. Returns NULL, or else the problem, after which the
 * parser is of no more use.
 */
const char *json_line__parse(struct json_line *parser, char *text, size_t length, size_t *root);
/* Nodes move when another line is parsed, and go at a reset. */
const struct json_node *json_line__node(const struct json_line *parser, size_t index);
void json_line__reset(struct json_line *parser);
/* Lists the members of @object, leaving room for a few more. An array of numbers becomes text. */
size_t json_line__attrs(struct json_line *parser, const struct json_node *object,
			struct attr attrs[MAX_SAVED_ATTRS]);

/* These take a NULL or mistyped @object for an empty one. */
const struct json_node *json_node__member(const struct json_node *object, const char *key);
const char *json_node__text(const struct json_node *object, const char *key);
uint64_t json_node__number(const struct json_node *object, const char *key);
