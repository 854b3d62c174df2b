/* Protobuf lets the fields of a message come in any order, so each string, function and location
 * is appended to the Profile when it is first needed.
 */
#include "formats/export/profile.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "util/hash.h"
#include "util/intern.h"
#include "util/mem.h"
#include "util/utf8.h"

#define WIRE_VARINT 0
#define WIRE_BYTES 2
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
/* Alloy tells stacks apart by their addresses alone, and compares them between scrapes. So each
 * module starts at an address that its name gives, and a frame without a module has one that its
 * own name and line give. pprof merges mappings only if their sizes agree.
 */
#define MAPPING_SIZE (1ULL << 47)
#define MAPPING_SLOTS (1U << 15)
#define UNMAPPED_START (MAPPING_SLOTS * MAPPING_SIZE)

enum profile_field {
	SAMPLE_TYPE = 1,
	SAMPLE = 2,
	MAPPING = 3,
	LOCATION = 4,
	FUNCTION = 5,
	STRING_TABLE = 6,
	TIME_NANOS = 9,
	DURATION_NANOS = 10,
	PERIOD_TYPE = 11,
	PERIOD = 12,
	COMMENT = 13,
	DEFAULT_SAMPLE_TYPE = 14
};

enum inner_field {
	ID = 1, /* of a Mapping, a Location and a Function */
	VALUE_TYPE_TYPE = 1,
	VALUE_TYPE_UNIT = 2,
	SAMPLE_LOCATION_ID = 1,
	SAMPLE_VALUE = 2,
	SAMPLE_LABEL = 3,
	LABEL_KEY = 1,
	LABEL_STR = 2,
	MAPPING_MEMORY_START = 2,
	MAPPING_MEMORY_LIMIT = 3,
	MAPPING_FILENAME = 5,
	MAPPING_HAS_FUNCTIONS = 7,
	MAPPING_HAS_FILENAMES = 8,
	MAPPING_HAS_LINE_NUMBERS = 9,
	LOCATION_MAPPING_ID = 2,
	LOCATION_ADDRESS = 3,
	LOCATION_LINE = 4,
	LINE_FUNCTION_ID = 1,
	LINE_LINE = 2,
	FUNCTION_NAME = 2,
	FUNCTION_FILENAME = 4
};

struct message {
	unsigned char *bytes;
	size_t size, capacity;
};

struct profile {
	struct message message;
	struct intern strings, mappings, functions, locations;
};

static void append(struct message *message, const void *bytes, size_t size)
{
	if (!size)
		return;
	if (message->capacity - message->size < size) {
		message->capacity = 2 * (message->size + size);
		message->bytes = xreallocarray(message->bytes, message->capacity, 1);
	}
	memcpy(message->bytes + message->size, bytes, size);
	message->size += size;
}

static void put_varint(struct message *message, uint64_t value)
{
	unsigned char bytes[10], *end = bytes;

	for (; value > 0x7f; value >>= 7)
		*end++ = (unsigned char)(value | 0x80);
	*end++ = (unsigned char)value;
	append(message, bytes, (size_t)(end - bytes));
}

static void put_number(struct message *message, unsigned int field, uint64_t value)
{
	put_varint(message, field << 3 | WIRE_VARINT);
	put_varint(message, value);
}

static void put_bytes(struct message *message, unsigned int field, const void *bytes, size_t size)
{
	put_varint(message, field << 3 | WIRE_BYTES);
	put_varint(message, size);
	append(message, bytes, size);
}

/* Empties @inner. */
static void put_message(struct message *message, unsigned int field, struct message *inner)
{
	put_bytes(message, field, inner->bytes, inner->size);
	free(inner->bytes);
	*inner = (struct message){ 0 };
}

/* Numbers distinct runs of bytes from 1. */
static uint64_t number_of(struct intern *set, const void *bytes, size_t size, bool *is_new)
{
	char *copy = intern__bytes(set, bytes, size, sizeof(uint64_t), is_new);
	uint64_t number = set->table.count;

	if (*is_new)
		memcpy(copy + size, &number, sizeof(number));
	else
		memcpy(&number, copy + size, sizeof(number));
	return number;
}

/* Pyroscope refuses a whole profile for one string that is not UTF-8. */
static uint64_t string_index(struct profile *profile, const char *text)
{
	uint64_t number;
	char *repaired;
	bool is_new;

	if (!text)
		return 0;
	repaired = utf8_repaired(text);
	text = repaired ?: text;
	number = number_of(&profile->strings, text, strlen(text), &is_new);
	if (is_new)
		put_bytes(&profile->message, STRING_TABLE, text, strlen(text));
	free(repaired);
	return number - 1;
}

/* Returns the id of the entry with the fields in @body, which it empties. */
static uint64_t entry_id(struct profile *profile, struct intern *set, enum profile_field field,
			 struct message *body)
{
	bool is_new;
	uint64_t id = number_of(set, body->bytes, body->size, &is_new);

	if (is_new) {
		put_number(body, ID, id);
		put_message(&profile->message, field, body);
	}
	free(body->bytes);
	return id;
}

static uint64_t mapping_start(const char *module)
{
	return hash_text(HASH_BASIS, module) % MAPPING_SLOTS * MAPPING_SIZE;
}

static uint64_t address_of(const struct profile_frame *frame)
{
	uint64_t hash;

	if (frame->module)
		return mapping_start(frame->module) + frame->offset;
	hash = hash_text(hash_text(HASH_BASIS, frame->function), frame->file);
	return UNMAPPED_START + hash_number(hash, frame->line) % UNMAPPED_START;
}

/* The flags keep pprof from looking names up in whatever file has that path on its own machine. */
static uint64_t mapping_id(struct profile *profile, const char *module)
{
	struct message mapping = { 0 };

	put_number(&mapping, MAPPING_MEMORY_START, mapping_start(module));
	put_number(&mapping, MAPPING_MEMORY_LIMIT, mapping_start(module) + MAPPING_SIZE);
	put_number(&mapping, MAPPING_FILENAME, string_index(profile, module));
	put_number(&mapping, MAPPING_HAS_FUNCTIONS, true);
	put_number(&mapping, MAPPING_HAS_FILENAMES, true);
	put_number(&mapping, MAPPING_HAS_LINE_NUMBERS, true);
	return entry_id(profile, &profile->mappings, MAPPING, &mapping);
}

/* With no system_name, pprof leaves the name alone; it would take <module> for a C++ template. */
static uint64_t function_id(struct profile *profile, const struct profile_frame *frame)
{
	struct message function = { 0 };

	put_number(&function, FUNCTION_NAME, string_index(profile, frame->function));
	put_number(&function, FUNCTION_FILENAME, string_index(profile, frame->file));
	return entry_id(profile, &profile->functions, FUNCTION, &function);
}

uint64_t profile__location(struct profile *profile, const struct profile_frame *frame)
{
	struct message location = { 0 }, line = { 0 };

	if (frame->module)
		put_number(&location, LOCATION_MAPPING_ID, mapping_id(profile, frame->module));
	put_number(&location, LOCATION_ADDRESS, address_of(frame));
	put_number(&line, LINE_FUNCTION_ID, function_id(profile, frame));
	put_number(&line, LINE_LINE, frame->line);
	put_message(&location, LOCATION_LINE, &line);
	return entry_id(profile, &profile->locations, LOCATION, &location);
}

void profile__sample(struct profile *profile, const uint64_t *locations, size_t location_count,
		     const struct profile_label *labels, size_t label_count,
		     const struct profile_values *values)
{
	struct message sample = { 0 }, part = { 0 };

	for (size_t i = 0; i < location_count; i++)
		put_varint(&part, locations[i]);
	put_message(&sample, SAMPLE_LOCATION_ID, &part);
	put_varint(&part, values->alloc_objects);
	put_varint(&part, values->alloc_space);
	put_varint(&part, values->inuse_objects);
	put_varint(&part, values->inuse_space);
	put_message(&sample, SAMPLE_VALUE, &part);
	for (size_t i = 0; i < label_count; i++) {
		if (!labels[i].value || !labels[i].value[0])
			continue;
		put_number(&part, LABEL_KEY, string_index(profile, labels[i].key));
		put_number(&part, LABEL_STR, string_index(profile, labels[i].value));
		put_message(&sample, SAMPLE_LABEL, &part);
	}
	put_message(&profile->message, SAMPLE, &sample);
}

void profile__comment(struct profile *profile, const char *text)
{
	put_number(&profile->message, COMMENT, string_index(profile, text));
}

static void put_value_type(struct profile *profile, enum profile_field field, const char *type,
			   const char *unit)
{
	struct message value_type = { 0 };

	put_number(&value_type, VALUE_TYPE_TYPE, string_index(profile, type));
	put_number(&value_type, VALUE_TYPE_UNIT, string_index(profile, unit));
	put_message(&profile->message, field, &value_type);
}

struct profile *profile__new(const char *default_type)
{
	struct profile *profile = xcalloc(1, sizeof(*profile));

	string_index(profile, "");
	put_value_type(profile, SAMPLE_TYPE, "alloc_objects", "count");
	put_value_type(profile, SAMPLE_TYPE, "alloc_space", "bytes");
	put_value_type(profile, SAMPLE_TYPE, "inuse_objects", "count");
	put_value_type(profile, SAMPLE_TYPE, "inuse_space", "bytes");
	put_value_type(profile, PERIOD_TYPE, "space", "bytes");
	/* Values come already scaled up from any sampling. */
	put_number(&profile->message, PERIOD, 1);
	put_number(&profile->message, DEFAULT_SAMPLE_TYPE, string_index(profile, default_type));
	return profile;
}

void profile__free(struct profile *profile)
{
	if (!profile)
		return;
	free(profile->message.bytes);
	intern__clear(&profile->strings);
	intern__clear(&profile->mappings);
	intern__clear(&profile->functions);
	intern__clear(&profile->locations);
	free(profile);
}

int profile__finish(struct profile *profile, uint64_t start_ns, uint64_t duration_ns, void **data,
		    size_t *size)
{
	struct message *message = &profile->message;
	z_stream stream = { 0 };

	put_number(message, TIME_NANOS, start_ns);
	put_number(message, DURATION_NANOS, duration_ns);
	if (message->size > INT_MAX)
		return -EFBIG;
	if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
			 MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		return -ENOMEM;
	stream.next_in = message->bytes;
	stream.avail_in = message->size;
	/* With this much room, one call is sure to finish. */
	stream.avail_out = deflateBound(&stream, message->size);
	*data = stream.next_out = xcalloc(stream.avail_out, 1);
	deflate(&stream, Z_FINISH);
	*size = stream.total_out;
	deflateEnd(&stream);
	return 0;
}
