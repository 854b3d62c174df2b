/* The kernel driver describes each GPU in driver/nvidia/gpus/BUS_ID/information, and nvidia-smi
 * numbers them by bus. A process counts only those whose device files it has, which in a container
 * are few, and CUDA_VISIBLE_DEVICES then picks among them by number or by UUID.
 */
#include "target/gpus.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/environment.h"
#include "target/proc_file.h"
#include "util/mem.h"

#define MAX_GPUS 64
#define FIELD_SIZE 64

struct gpu {
	int host_id;
	char model[FIELD_SIZE], uuid[FIELD_SIZE];
};

struct gpus {
	struct gpu items[MAX_GPUS]; /* those that the process can reach */
	size_t count;
	bool is_listed;	 /* the driver's files were there */
	bool is_ordered; /* CUDA counts them by bus too, and not by their speed */
};

static void copy_field(const char *text, const char *label, char field[FIELD_SIZE])
{
	const char *line = strstr(text, label);

	if (!line || sscanf(line + strlen(label), " %63[^\n]", field) != 1)
		field[0] = '\0';
}

static void add_gpu(struct gpus *gpus, const char *path, int host_id, int root_fd)
{
	char minor[FIELD_SIZE], device_file[FIELD_SIZE + sizeof("dev/nvidia")], *text;
	struct gpu *gpu = &gpus->items[gpus->count];

	if (proc_file__read(path, &text))
		return;
	gpu->host_id = host_id;
	copy_field(text, "Model:", gpu->model);
	copy_field(text, "GPU UUID:", gpu->uuid);
	copy_field(text, "Device Minor:", minor);
	free(text);
	snprintf(device_file, sizeof(device_file), "dev/nvidia%s", minor);
	if (root_fd != -1 && faccessat(root_fd, device_file, F_OK, 0))
		return;
	gpus->is_ordered &= !strcmp(gpu->model, gpus->items[0].model);
	gpus->count++;
}

/* With a @root_fd of -1, all of them. */
static void list_gpus(struct gpus *gpus, const char *proc_root, int root_fd)
{
	char *pattern = xasprintf("%s/driver/nvidia/gpus/*/information", proc_root);
	glob_t files = { 0 };

	gpus->is_listed = !glob(pattern, 0, NULL, &files);
	for (size_t i = 0; i < files.gl_pathc && i < MAX_GPUS; i++)
		add_gpu(gpus, files.gl_pathv[i], (int)i, root_fd);
	globfree(&files);
	free(pattern);
}

static int by_number(const struct gpus *gpus, size_t number)
{
	if (!gpus->is_listed)
		return number < MAX_GPUS ? (int)number : -1;
	return gpus->is_ordered && number < gpus->count ? gpus->items[number].host_id : -1;
}

/* The start of a UUID is enough. */
static int by_entry(const struct gpus *gpus, const char *entry)
{
	size_t length = strcspn(entry, ",");
	char *end;
	unsigned long number = strtoul(entry, &end, 10);

	if (end != entry)
		return by_number(gpus, number);
	for (size_t i = 0; i < gpus->count && length; i++)
		if (!strncmp(gpus->items[i].uuid, entry, length))
			return gpus->items[i].host_id;
	return -1;
}

size_t gpus__read_device_ids(const char *proc_root, int root_fd, char *const *environment,
			     struct device_ids *ids)
{
	const char *entry = environment__get(environment, "CUDA_VISIBLE_DEVICES");
	const char *order = environment__get(environment, "CUDA_DEVICE_ORDER");
	struct gpus gpus = { .is_ordered = true };
	size_t count = 0;

	memset(ids->host, -1, sizeof(ids->host));
	if (!environment)
		return 0;
	list_gpus(&gpus, proc_root, root_fd);
	gpus.is_ordered |= order && !strcmp(order, "PCI_BUS_ID");
	for (; !entry && count < gpus.count; count++)
		ids->host[count] = (int16_t)by_number(&gpus, count);
	for (; entry && *entry && count < MAX_GPUS; count++) {
		ids->host[count] = (int16_t)by_entry(&gpus, entry);
		entry = strchrnul(entry, ',');
		entry += *entry == ',';
	}
	return count;
}

int gpus__host_id(const char *proc_root, const char *uuid)
{
	struct gpus gpus = { 0 };

	list_gpus(&gpus, proc_root, -1);
	for (size_t i = 0; i < gpus.count; i++)
		if (!strcmp(gpus.items[i].uuid, uuid))
			return gpus.items[i].host_id;
	return -1;
}
