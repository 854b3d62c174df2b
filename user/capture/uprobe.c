#include "capture/uprobe.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/mem.h"

#define PERF_SEMAPHORE_SHIFT 32

/* bpf_attr's link_create.uprobe_multi; libbpf 1.1 has no call for it. */
struct multi_uprobe_attr {
	uint32_t program_fd, target_fd, attach_type, flags;
	uint64_t path, offsets, ref_ctr_offsets, cookies;
	uint32_t count, uprobe_flags, pid, padding;
};

int uprobe__open_all(const struct uprobes *uprobes)
{
	struct multi_uprobe_attr attr = {
		.program_fd = (uint32_t)uprobes->program_fd,
		.attach_type = MULTI_UPROBE_ATTACH_TYPE,
		.path = (uintptr_t)uprobes->path,
		.offsets = (uintptr_t)uprobes->offsets,
		.ref_ctr_offsets = (uintptr_t)uprobes->semaphores,
		.count = (uint32_t)uprobes->count,
		.pid = (uint32_t)uprobes->tid,
	};
	int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &attr, sizeof(attr));

	return fd < 0 ? -errno : fd;
}

static int open_event(const struct perf_event_attr *attr, pid_t tid, int program_fd)
{
	int fd = (int)syscall(SYS_perf_event_open, attr, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
	int err;

	if (fd < 0)
		return -errno;
	if (!ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

int uprobe__open_one(const struct uprobes *uprobes, size_t index, int pmu)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = (uint32_t)pmu,
		.config = uprobes->semaphores[index] << PERF_SEMAPHORE_SHIFT,
		.uprobe_path = (uintptr_t)uprobes->path,
		.probe_offset = uprobes->offsets[index],
	};

	return open_event(&attr, uprobes->tid, uprobes->program_fd);
}

/* The first kernels with these links filtered by thread instead of by process. The fix ("bpf: fix
 * multi-uprobe PID filtering logic") also began to refuse a negative PID before looking at the
 * path. Neither attempt names a file that could be probed.
 */
bool uprobe__multi_works(void)
{
	const struct bpf_insn nothing[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
					    { .code = BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options,
		    .expected_attach_type = (enum bpf_attach_type)MULTI_UPROBE_ATTACH_TYPE);
	const uint64_t offset = 0;
	struct uprobes uprobes = { .tid = getpid(), .path = "/", .offsets = &offset, .count = 1 };
	bool works;

	uprobes.program_fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", nothing,
					   ARRAY_SIZE(nothing), &options);
	if (uprobes.program_fd < 0)
		return false;
	works = uprobe__open_all(&uprobes) == -EBADF;
	uprobes.tid = -1;
	works &= uprobe__open_all(&uprobes) == -EINVAL;
	close(uprobes.program_fd);
	return works;
}

int uprobe__open_timer(int program_fd, pid_t tid, uint64_t period_ns)
{
	const struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_TASK_CLOCK,
		.sample_period = period_ns,
		.inherit = 1,
	};

	return open_event(&attr, tid, program_fd);
}
