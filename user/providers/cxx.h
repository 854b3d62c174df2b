/* C strings, and libstdc++'s strings and vectors, as they arrive in a payload. */
#pragma once

#include "providers/provider.h"

#define MAX_NAME_SIZE 256

struct text_payload {
	char name[MAX_NAME_SIZE];
};

/* In either ABI its first word points at the text. The new one keeps the length in the next word,
 * the old one 24 bytes before the text.
 */
struct cxx_string {
	struct {
		uint64_t text, length;
	} head;
	uint64_t old_length;
	char chars[MAX_NAME_SIZE];
};

#define STRING_READS 3

/* clang-format off */
// NOLINTBEGIN(bugprone-macro-parentheses): a member designator takes none
#define COPY_STRING(from, offset, type, member) \
	COPY_BYTES(from, offset, type, member.head), \
	COPY_BYTES(FROM_MEMBER(type, member.head.text), -24, type, member.old_length), \
	COPY_TEXT(FROM_MEMBER(type, member.head.text), type, member.chars)
// NOLINTEND(bugprone-macro-parentheses)
/* clang-format on */

struct cxx_vector {
	uint64_t begin, end, capacity;
};

/* @text, or NULL if it is empty or has control characters. */
const char *as_name(const char *text);
/* NULL unless it is a name, and as long as the string says. A long one is cut. */
const char *cxx_string__name(const struct cxx_string *string);
/* Returns false unless it is a vector of such elements. */
bool cxx_vector__count(const struct cxx_vector *vector, size_t element_size, size_t *count);
