#include "trace/read/filter.h"

#include <strings.h>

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
