/*
 * The driver's own books, in whole pages. With STANDIN_PROC_ROOT set, every change rewrites the
 * files that the kernel driver would show under /proc/svm. The v3 files name a device by its
 * host-wide id, which is its logical id plus STANDIN_FIRST_UDEVID, and the host by a pseudo id.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

#define V3_HOST_UDEVID 65

struct row {
	unsigned long long current, peak, allocs, frees;
};

static struct row rows[DEVICE_COUNT + 1][2][MODULE_COUNT];
static uint64_t live_bytes;
static const char *proc_root;
static unsigned long first_udevid;

__attribute__((constructor)) static void read_environment(void)
{
	const char *first = getenv("STANDIN_FIRST_UDEVID");

	proc_root = getenv("STANDIN_PROC_ROOT");
	if (first && STANDIN_GENERATION == 3)
		first_udevid = strtoul(first, NULL, 10);
}

static const char *module_name(unsigned int module)
{
	static const char *const names[MODULE_COUNT] = {
		[0] = "UNKNOWN",	[MODULE_HCCL] = "HCCL",
		[MODULE_DVPP] = "DVPP", [MODULE_RUNTIME] = "RUNTIME",
		[MODULE_APP] = "APP",	[MODULE_ACL] = "ASCENDCL",
	};

	return names[module] ? names[module] : "Reserved";
}

static unsigned long udevid(unsigned int device)
{
	return device == HOST_DEVICE ? V3_HOST_UDEVID : device + first_udevid;
}

static const char *type_name(unsigned int device, bool huge)
{
	if (STANDIN_GENERATION == 3)
		return huge ? "MMS_TYPE_HPAGE" : "MMS_TYPE_NPAGE";
	if (device == HOST_DEVICE)
		return "HOST_MEM";
	return huge ? "MEM_DEV_HUGE_HBM" : "MEM_DEV_SMALL_HBM";
}

static void print_device(FILE *file, unsigned int device)
{
	char label[32] = "NA";

	if (STANDIN_GENERATION == 3 || device != HOST_DEVICE)
		snprintf(label, sizeof(label), "dev%lu", udevid(device));
	for (unsigned int huge = 0; huge < 2; huge++) {
		for (unsigned int module = 0; module < MODULE_COUNT; module++) {
			const struct row *row = &rows[device][huge][module];

			if (!row->peak)
				continue;
			fprintf(file, "%-8s%-24s%-16s%-16u%-24llu%-24llu%-16llu%-16llu\n", label,
				type_name(device, huge), module_name(module), module, row->current,
				row->peak, row->allocs, row->frees);
		}
	}
}

static void make_parents(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
}

/* Written aside and renamed, because a reader of the real file never sees half of it. */
static void write_table(char *path, unsigned int first, unsigned int last)
{
	char draft[PATH_MAX];
	FILE *file;

	snprintf(draft, sizeof(draft), "%s/.draft-%d", proc_root, getpid());
	make_parents(path);
	file = fopen(draft, "we");
	if (!file)
		abort();
	fprintf(file, "\nMem stats(Bytes):\n%-8s%-24s%-16s%-16s%-24s%-24s%-16s%s\n", "Devid",
		"Mem_type", "Module_name", "Module_id", "Current_alloced_size", "Alloced_peak_size",
		"Alloc_cnt", "Free_cnt");
	for (unsigned int device = first; device <= last; device++)
		print_device(file, device);
	if (fclose(file) || rename(draft, path))
		abort();
}

STANDIN_FRAME static void publish(unsigned int device)
{
	char path[PATH_MAX];

	if (STANDIN_GENERATION == 2) {
		snprintf(path, sizeof(path), "%s/svm/task/%d/summary", proc_root, getpid());
		write_table(path, 0, HOST_DEVICE);
	} else {
		snprintf(path, sizeof(path), "%s/svm/dev-%lu_inst-0/task-%d_id-0/mms", proc_root,
			 udevid(device), getpid());
		write_table(path, device, device);
	}
}

static struct row *row_of(const struct charge *charge)
{
	return &rows[charge->device][charge->pages != PAGES_NORMAL]
		    [charge->module < MODULE_COUNT ? charge->module : 0];
}

static uint64_t whole_pages(const struct charge *charge)
{
	static const uint64_t page_sizes[] = { 4 * KIB, 2 * MIB, GIB };
	uint64_t mask = page_sizes[charge->pages] - 1;

	return (charge->size + mask) & ~mask;
}

void stats_add(const struct charge *charge)
{
	struct row *row = row_of(charge);

	live_bytes += charge->size;
	row->current += whole_pages(charge);
	row->allocs++;
	if (row->current > row->peak)
		row->peak = row->current;
	if (proc_root)
		publish(charge->device);
}

void stats_remove(const struct charge *charge)
{
	struct row *row = row_of(charge);

	live_bytes -= charge->size;
	row->current -= whole_pages(charge);
	row->frees++;
	if (proc_root)
		publish(charge->device);
}

uint64_t standin_live_bytes(void)
{
	return live_bytes;
}
