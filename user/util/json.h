/* Builds JSON text. It owns the commas and the escaping; keys must need none. All zeroes is an
 * empty buffer.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct json {
	char *text; /* not NUL-terminated */
	size_t length, capacity;
	bool needs_comma;
};

void json__grow(struct json *json, size_t more);
void json__clear(struct json *json);

static inline char *json__room(struct json *json, size_t more)
{
	if (json->capacity - json->length < more)
		json__grow(json, more);
	return json->text + json->length;
}

/* Starts a value: under @key in an object, or with @key NULL in an array or at the top. Inline,
 * so that a literal key costs a few stores: a trace is mostly keys.
 */
static inline void json__key(struct json *json, const char *key)
{
	size_t length = key ? strlen(key) : 0;
	char *out = json__room(json, length + 4);

	*out = ',';
	out += json->needs_comma;
	if (key) {
		*out++ = '"';
		out = mempcpy(out, key, length);
		*out++ = '"';
		*out++ = ':';
	}
	json->length = (size_t)(out - json->text);
	json->needs_comma = true;
}

/* Values, each after json__key(). */
static inline void json__put_literal(struct json *json, const char *literal)
{
	size_t length = strlen(literal);

	memcpy(json__room(json, length), literal, length);
	json->length += length;
}

void json__put_unsigned(struct json *json, uint64_t value);
void json__put_signed(struct json *json, int64_t value);
void json__put_hex(struct json *json, uint64_t value);
/* NULL gives null. Each byte that is not UTF-8 becomes U+FFFD. */
void json__put_text(struct json *json, const char *text);

static inline void json__null(struct json *json, const char *key)
{
	json__key(json, key);
	json__put_literal(json, "null");
}

static inline void json__bool(struct json *json, const char *key, bool value)
{
	json__key(json, key);
	json__put_literal(json, value ? "true" : "false");
}

static inline void json__unsigned(struct json *json, const char *key, uint64_t value)
{
	json__key(json, key);
	json__put_unsigned(json, value);
}

/* Null unless @is_known. */
static inline void json__if_known(struct json *json, const char *key, uint64_t value, bool is_known)
{
	if (is_known)
		json__unsigned(json, key, value);
	else
		json__null(json, key);
}

static inline void json__signed(struct json *json, const char *key, int64_t value)
{
	json__key(json, key);
	json__put_signed(json, value);
}

/* A "0x…" string. */
static inline void json__hex(struct json *json, const char *key, uint64_t value)
{
	json__key(json, key);
	json__put_hex(json, value);
}

static inline void json__text(struct json *json, const char *key, const char *text)
{
	json__key(json, key);
	json__put_text(json, text);
}

/* @bracket is { or [. */
static inline void json__open(struct json *json, const char *key, char bracket)
{
	json__key(json, key);
	*json__room(json, 1) = bracket;
	json->length++;
	json->needs_comma = false;
}

/* @bracket is }, ], or a newline to end a line. */
static inline void json__close(struct json *json, char bracket)
{
	*json__room(json, 1) = bracket;
	json->length++;
	json->needs_comma = bracket != '\n';
}
