#include "capture/kernel.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/uprobe.h"
#include "util/mem.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU

static bool is_privileged(void)
{
	const uint32_t needed = 1U << CAP_SYS_ADMIN | 1U << CAP_SYS_PTRACE;
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, data) && (data[0].effective & needed) == needed;
}

static bool has_own_proc(void)
{
	char self[32] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

static bool has_host_clock(void)
{
	FILE *file = fopen("/proc/self/timens_offsets", "re");
	char line[128] = "";

	/* The first line is "monotonic SECONDS NANOSECONDS". */
	if (file && !fgets(line, sizeof(line), file))
		*line = '\0';
	if (file)
		fclose(file);
	return !strpbrk(line + strcspn(line, " "), "123456789");
}

static int try_map(enum bpf_map_type type, uint32_t element_size, uint32_t entries)
{
	int fd = bpf_map_create(type, NULL, element_size, element_size, entries, NULL);

	return fd < 0 ? fd : close(fd);
}

static int read_uprobe_pmu(void)
{
	FILE *file = fopen("/sys/bus/event_source/devices/uprobe/type", "re");
	char text[16];
	int type = -1;

	if (file && fgets(text, sizeof(text), file))
		type = (int)strtol(text, NULL, 10);
	if (file)
		fclose(file);
	return type;
}

void kernel__probe(struct kernel_features *features)
{
	struct stat namespace;

	*features = (struct kernel_features){
		.privileged = is_privileged(),
		.own_proc = has_own_proc(),
		.shifted_clock = !has_host_clock(),
		.bpf_error = try_map(BPF_MAP_TYPE_ARRAY, sizeof(uint32_t), 1),
		.ring_buffer = !try_map(BPF_MAP_TYPE_RINGBUF, 0, (uint32_t)getpagesize()),
		.btf = !access("/sys/kernel/btf/vmlinux", R_OK),
		.uprobe_pmu = read_uprobe_pmu(),
		.multi_uprobe = uprobe__multi_works(),
	};
	if (!stat("/proc/self/ns/pid", &namespace) && namespace.st_ino != INITIAL_PID_NAMESPACE)
		features->pid_namespace = (uint32_t) namespace.st_ino;
}

const char *kernel__obstacle(const struct kernel_features *features, const char *btf_path)
{
	if (!features->privileged)
		return "tracing needs root (CAP_SYS_ADMIN and CAP_SYS_PTRACE); run it with sudo";
	if (features->bpf_error == -ENOSYS)
		return "this kernel has no BPF; use one built with CONFIG_BPF_SYSCALL";
	if (features->bpf_error)
		return "BPF is not permitted here; run as the host's root, or in a privileged container";
	if (!features->ring_buffer)
		return "this kernel has no BPF ring buffer; use Linux 5.10 or later";
	if (features->uprobe_pmu < 0)
		return "no uprobes in /sys/bus/event_source; mount /sys, or use a kernel built with "
		       "CONFIG_UPROBE_EVENTS";
	if (!features->btf && !btf_path)
		return "this kernel has no BTF; pass a BTF file for it with --btf FILE";
	if (!features->own_proc)
		return "/proc belongs to another PID namespace; mount this namespace's own there";
	if (features->shifted_clock)
		return "this time namespace shifts the clock that BPF uses; run the tracer outside it";
	return NULL;
}
