/* Any text as a maps file, a cgroup file, the driver's tables and its list of devices. */
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "input.h"
#include "providers/call_reader.h"
#include "target/proc.h"
#include "target/proc_cgroup.h"
#include "target/svm.h"
#include "util/mem.h"

#define ROOT BUILD_DIR "/fuzz/proc_text.root"
#define TEXT_FD 100
#define TEXT_PATH "/proc/self/fd/100"

/* Linked with --wrap=fopen. No process has the id 0. */
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode)
{
	return __real_fopen(strcmp(path, "/proc/0/maps") ? path : TEXT_PATH, mode);
}

/* Process 2 has a v2 driver, and process 3 a v3 one. */
__attribute__((constructor)) static void make_root(void)
{
	static const char *const files[] = { ROOT "/uda/namespace_node", ROOT "/svm/task/2/summary",
					     ROOT "/svm/dev-5_inst-0/task-3_id-0/mms" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		char *path = xstrdup(files[i]);
		int err;

		for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
			*slash = '\0';
			mkdir(path, 0755);
		}
		unlink(path);
		err = symlink(TEXT_PATH, path);
		assert(!err);
		free(path);
	}
}

static void read_maps(void)
{
	struct code_mapping *mappings;
	size_t count;

	if (proc__code_mappings(0, &mappings, &count))
		return;
	for (size_t i = 1; i < count; i++)
		assert(mappings[i - 1].end <= mappings[i].start);
	code_mappings__free(mappings, count);
}

static void read_driver(void)
{
	struct driver_usage usage;
	struct device_ids ids;

	uda__read_device_ids(ROOT, getpid(), &ids);
	for (pid_t pid = 2; pid <= 3; pid++)
		if (!svm__read_usage(ROOT, pid, &ids, &usage))
			for (size_t i = 0; i < MAX_DEVICES; i++)
				assert(usage.bytes[i] <= (usage.listed[i] ? INT64_MAX : 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(size + 1, 1), data, size);
	int fd = input__file(data, size);
	struct proc_identity identity;
	struct call_reader reader = { 0 };

	dup2(fd, TEXT_FD);
	close(fd);
	read_maps();
	read_driver();
	proc_cgroup__describe(text, &identity);
	assert(!*identity.container_id || strlen(identity.container_id) == 64);
	call_reader__set_visible_devices(&reader, text);
	free(text);
	return 0;
}
