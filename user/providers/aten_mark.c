#include "providers/aten_mark.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* What follows @prefix; NULL if @text does not begin with it. */
static const char *after(const char *text, const char *prefix)
{
	return text && !strncmp(text, prefix, strlen(prefix)) ? text + strlen(prefix) : NULL;
}

/* @key ends in its equals sign. The value is empty if it is missing or does not fit. */
static const char *field(const char *fields, const char *key, char *value, size_t size)
{
	*value = '\0';
	for (const char *at = fields; *at; at += strcspn(at, ";")) {
		const char *found = after(at += strspn(at, "; {"), key);
		size_t length = found ? strcspn(found, ";}") : size;

		if (length < size) {
			*(char *)mempcpy(value, found, length) = '\0';
			break;
		}
	}
	return value;
}

static bool number_field(const char *fields, const char *key, uint64_t *number)
{
	char text[24], *end;

	field(fields, key, text, sizeof(text));
	errno = 0;
	*number = strtoull(text, &end, 10);
	return *text >= '0' && *text <= '9' && !*end && !errno;
}

static bool is_true(const char *fields, const char *key)
{
	char text[sizeof("True")];

	return !strcmp(field(fields, key, text, sizeof(text)), "True");
}

/* As in torch.Size([2, 3]). */
static void parse_shape(struct tensor *tensor, const char *text)
{
	const char *at = strchr(text, '[');
	int64_t dims[MAX_RANK];
	size_t rank = 0;

	while (at && rank < MAX_RANK && *at != ']' && at[1] != ']') {
		char *end;

		dims[rank++] = strtoll(at + 1, &end, 10);
		at = end > at + 1 && (*end == ',' || *end == ']') ? end : NULL;
	}
	if (at && (*at == ']' || at[1] == ']'))
		tensor__set_shape(tensor, dims, rank, NULL);
}

static bool parse_access(struct aten_mark *mark, const char *fields)
{
	struct tensor *tensor = &mark->tensor;
	char text[MAX_NAME_SIZE];

	mark->is_access = true;
	mark->type = is_true(fields, "is_read=") ? &read_type : &unknown_type;
	if (is_true(fields, "is_write="))
		mark->type = &write_type;
	tensor->has_size = number_field(fields, "tensor_size=", &tensor->size);
	if (!*field(fields, "dtype=torch.", tensor->dtype, sizeof(tensor->dtype)))
		field(fields, "dtype=", tensor->dtype, sizeof(tensor->dtype));
	parse_shape(tensor, field(fields, "shape=", text, sizeof(text)));
	return number_field(fields, "ptr=", &tensor->address);
}

bool aten_mark__parse(struct aten_mark *mark, const char *text)
{
	const char *rest = after(text, "memscope-aten-") ?: after(text, "leaks-aten-");
	const char *access = after(rest, "ac:") ?: after(text, "leaks-ac:");
	const char *start = after(rest, "b:"), *fields = access ?: start ?: after(rest, "e:");

	if (!fields)
		return false;
	*mark = (struct aten_mark){ .type = start ? &aten_start_type : &aten_end_type };
	return *field(fields, "name=", mark->name, sizeof(mark->name)) &&
	       (!access || parse_access(mark, fields));
}

bool aten_mark__take(struct call_reader *reader, const char *text, const struct operation *op)
{
	struct aten_mark mark;
	struct operation about = { .tid = op->tid, .name = mark.name, .kind.device = NO_DEVICE };

	if (!aten_mark__parse(&mark, text))
		return false;
	about.kind.type = mark.type;
	if (mark.is_access)
		tensor__access(&mark.tensor, reader, &about, mark.type);
	else
		call_reader__event(reader, EVENT_OP_LAUNCH, &about, &no_attrs);
	return true;
}
