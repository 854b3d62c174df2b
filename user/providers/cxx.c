#include "providers/cxx.h"

#include <string.h>

#define MAX_PLAUSIBLE_LENGTH 65536

const char *as_name(const char *text)
{
	for (const char *at = text; *at; at++)
		if ((unsigned char)*at < ' ' || *at == 0x7f)
			return NULL;
	return *text ? text : NULL;
}

static bool agrees(uint64_t stated, size_t copied)
{
	return stated == copied ||
	       (copied == MAX_NAME_SIZE - 1 && stated > copied && stated < MAX_PLAUSIBLE_LENGTH);
}

const char *cxx_string__name(const struct cxx_string *string)
{
	size_t copied = strnlen(string->chars, MAX_NAME_SIZE);

	if (copied == MAX_NAME_SIZE ||
	    (!agrees(string->head.length, copied) && !agrees(string->old_length, copied)))
		return NULL;
	return as_name(string->chars);
}

bool cxx_vector__count(const struct cxx_vector *vector, size_t element_size, size_t *count)
{
	uint64_t used = vector->end - vector->begin, room = vector->capacity - vector->begin;

	if (vector->end < vector->begin || vector->capacity < vector->end || used % element_size ||
	    room % element_size || used / element_size >= MAX_PLAUSIBLE_LENGTH ||
	    (!vector->begin && room))
		return false;
	*count = used / element_size;
	return true;
}
