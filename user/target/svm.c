/* Both driver generations print one table, with a row per device, memory type and module:
 *
 *	Mem stats(Bytes):
 *	Devid   Mem_type          Module_name  Module_id  Current_alloced_size  ...
 *	dev0    MEM_DEV_HUGE_HBM  APP          33         2097152               ...
 *
 * v2 has it in svm/task/PID/summary, by logical id, with NA for host memory. v3 has one for each
 * device in svm/dev-U_inst-I/task-PID_id-K/mms, by host-wide id, with a pseudo device for the host.
 */
#include "target/svm.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/proc_file.h"
#include "util/mem.h"

#define TITLE "Mem stats(Bytes):\n"
#define COLUMN_COUNT 8
#define DEVICE_COLUMN 0
#define MODULE_COLUMN 3
#define BYTES_COLUMN 4
/* The driver's UDA_HOST_ID. */
#define V3_HOST_DEVICE 65

static bool parse_number(const char *text, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, 10);
	return isdigit((unsigned char)text[0]) && !*end && !errno;
}

static bool split_row(char *row, const char *columns[COLUMN_COUNT])
{
	char *rest;

	for (size_t i = 0; i < COLUMN_COUNT; i++) {
		columns[i] = strtok_r(i ? NULL : row, " ", &rest);
		if (!columns[i])
			return false;
	}
	return !strtok_r(NULL, " ", &rest);
}

/* @ids is NULL where the id needs no translation. */
static int logical_id(const struct device_ids *ids, uint64_t host_id)
{
	if (!ids)
		return host_id < MAX_DEVICES ? (int)host_id : -EBADMSG;
	for (int i = 0; i < MAX_DEVICES; i++)
		if (ids->host[i] >= 0 && (uint64_t)ids->host[i] == host_id)
			return i;
	return -ENODATA;
}

static int add_share(struct driver_usage *usage, struct module_share share)
{
	for (size_t i = 0; i < usage->share_count; i++) {
		if (usage->shares[i].device == share.device &&
		    usage->shares[i].module == share.module) {
			usage->shares[i].bytes += share.bytes;
			return 0;
		}
	}
	if (usage->share_count == MAX_MODULE_SHARES)
		return -EBADMSG;
	usage->shares[usage->share_count++] = share;
	return 0;
}

static int add_row(char *row, const struct device_ids *ids, struct driver_usage *usage)
{
	const char *columns[COLUMN_COUNT];
	uint64_t id, module, bytes;
	int device;

	if (!split_row(row, columns) || !parse_number(columns[BYTES_COLUMN], &bytes) ||
	    !parse_number(columns[MODULE_COLUMN], &module))
		return -EBADMSG;
	if (!strcmp(columns[DEVICE_COLUMN], "NA"))
		return 0;
	if (strncmp(columns[DEVICE_COLUMN], "dev", 3) ||
	    !parse_number(columns[DEVICE_COLUMN] + 3, &id))
		return -EBADMSG;
	device = logical_id(ids, id);
	if (device < 0)
		return device;
	/* The counters live in the target's own memory, so they can hold anything. */
	if (bytes > INT64_MAX - usage->bytes[device])
		return -EBADMSG;
	usage->bytes[device] += bytes;
	usage->listed[device] = true;
	return add_share(usage, (struct module_share){ device, module, bytes });
}

static int add_table(char *text, const struct device_ids *ids, struct driver_usage *usage)
{
	char *rest = strstr(text, TITLE "Devid "), *row;
	int err = 0;

	if (!text[0])
		return -ENODATA;
	if (!rest || text[strlen(text) - 1] != '\n')
		return -EBADMSG;
	rest += strlen(TITLE);
	strsep(&rest, "\n");
	while (!err && (row = strsep(&rest, "\n")))
		if (row[0])
			err = add_row(row, ids, usage);
	return err;
}

static int add_file(const char *path, const struct device_ids *ids, struct driver_usage *usage)
{
	char *text;
	int err = proc_file__read(path, &text);

	if (err)
		return err;
	err = add_table(text, ids, usage);
	free(text);
	return err;
}

/* A directory left by an earlier open of the device shows the same table, so one is enough. */
static int add_v3_device(const char *path, pid_t host_pid, const struct device_ids *ids,
			 struct driver_usage *usage)
{
	DIR *tasks = opendir(path);
	const struct dirent *entry;
	int err = -ENOENT;
	char prefix[32];

	if (!tasks)
		return -errno;
	snprintf(prefix, sizeof(prefix), "task-%d_id-", host_pid);
	while (err == -ENOENT && (entry = readdir(tasks))) {
		char *file;

		if (strncmp(entry->d_name, prefix, strlen(prefix)))
			continue;
		file = xasprintf("%s/%s/mms", path, entry->d_name);
		err = add_file(file, ids, usage);
		free(file);
	}
	closedir(tasks);
	return err;
}

static bool is_counted(const struct device_ids *ids, const struct driver_usage *usage,
		       unsigned int host_id)
{
	int logical = logical_id(ids, host_id);

	return logical >= 0 && usage->listed[logical];
}

static int add_v3_devices(const char *svm, pid_t host_pid, const struct device_ids *ids,
			  struct driver_usage *usage)
{
	DIR *devices = opendir(svm);
	const struct dirent *entry;
	int err = -ENOENT;

	if (!devices)
		return -errno;
	while ((!err || err == -ENOENT) && (entry = readdir(devices))) {
		unsigned int host_id, instance;
		int device_err;
		char *path;

		/* After a reset, a device's old instance can linger beside the new one. */
		if (sscanf(entry->d_name, "dev-%u_inst-%u", &host_id, &instance) != 2 ||
		    host_id == V3_HOST_DEVICE || is_counted(ids, usage, host_id))
			continue;
		path = xasprintf("%s/%s", svm, entry->d_name);
		device_err = add_v3_device(path, host_pid, ids, usage);
		free(path);
		if (device_err != -ENOENT)
			err = device_err;
	}
	closedir(devices);
	return err;
}

/* With no uda at all, nothing has renumbered the devices. */
static bool may_be_renumbered(const char *proc_root)
{
	char *uda = xasprintf("%s/uda", proc_root);
	bool exists = !access(uda, F_OK) || errno != ENOENT;

	free(uda);
	return exists;
}

int svm__read_usage(const char *proc_root, pid_t host_pid, const struct device_ids *ids,
		    struct driver_usage *usage)
{
	char *svm = xasprintf("%s/svm", proc_root);
	char *summary = xasprintf("%s/task/%d/summary", svm, host_pid);
	struct driver_usage found = { 0 };
	int err = add_file(summary, NULL, &found);

	if (err == -ENOENT)
		err = add_v3_devices(svm, host_pid, may_be_renumbered(proc_root) ? ids : NULL,
				     &found);
	if (!err)
		*usage = found;
	free(summary);
	free(svm);
	return err;
}

pid_t *svm__list_processes(const char *proc_root, size_t *count)
{
	char *v2 = xasprintf("%s/svm/task/*", proc_root);
	char *v3 = xasprintf("%s/svm/dev-*/task-*", proc_root);
	glob_t found = { 0 };
	pid_t *pids;

	glob(v2, 0, NULL, &found);
	glob(v3, GLOB_APPEND, NULL, &found);
	pids = xcalloc(found.gl_pathc + 1, sizeof(*pids));
	*count = 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *name = basename(found.gl_pathv[i]);
		size_t at = 0;

		pids[*count] = (pid_t)strtol(name + strspn(name, "task-"), NULL, 10);
		while (pids[at] != pids[*count])
			at++;
		*count += at == *count && pids[at] > 0;
	}
	globfree(&found);
	free(v2);
	free(v3);
	return pids;
}
