#include "trace/read/filter.h"

#include <strings.h>

#include "util/clock.h"
#include "util/mem.h"
#include "util/text.h"

static bool is_listed(const int *list, size_t count, int value)
{
	for (size_t i = 0; i < count; i++)
		if (list[i] == value)
			return true;
	return !count;
}

bool filter__has_pid(const struct filter *filter, pid_t pid)
{
	return is_listed(filter->pids, filter->pid_count, pid);
}

bool filter__has_device(const struct filter *filter, int device)
{
	return is_listed(filter->devices, filter->device_count, device);
}

bool filter__has_pool(const struct filter *filter, const struct type *type, int device)
{
	bool has_type = !filter->type_count;

	for (size_t i = 0; i < filter->type_count; i++)
		has_type |= !strcasecmp(filter->types[i], type->name);
	return has_type && filter__has_device(filter, device);
}

bool filter__has_size(const struct filter *filter, uint64_t size)
{
	return size >= filter->min_size && (!filter->max_size || size <= filter->max_size);
}

/* Begins the @index-th item of the list @name. */
static FILE *next_item(FILE *out, const char *name, size_t index)
{
	fprintf(out, "%s%s", index ? ", " : ftell(out) ? "; " : "", index ? "" : name);
	return out;
}

static void describe_moment(FILE *out, const char *name, const struct moment *moment,
			    const struct stream *stream)
{
	if (moment->is_set)
		fprintf(next_item(out, name, 0), "%g s",
			(double)(int64_t)(moment__ns(moment, stream) - stream->origin_ns) /
				NS_PER_SECOND);
}

char *filter__describe(const struct filter *filter, const struct stream *stream)
{
	char *text, bytes[BYTES_TEXT_SIZE], device[DEVICE_NAME_SIZE];
	size_t size;
	FILE *out = xmemstream(&text, &size);

	for (size_t i = 0; i < filter->pid_count; i++)
		fprintf(next_item(out, "pid ", i), "%d", filter->pids[i]);
	for (size_t i = 0; i < filter->device_count; i++)
		fputs(device_name(device, filter->devices[i]), next_item(out, "device ", i));
	for (size_t i = 0; i < filter->type_count; i++)
		fputs(filter->types[i], next_item(out, "type ", i));
	if (filter->min_size)
		fputs(format_bytes(bytes, filter->min_size), next_item(out, "blocks from ", 0));
	if (filter->max_size)
		fputs(format_bytes(bytes, filter->max_size), next_item(out, "blocks up to ", 0));
	describe_moment(out, "from ", &filter->from, stream);
	describe_moment(out, "until ", &filter->to, stream);
	fclose(out);
	return text;
}
