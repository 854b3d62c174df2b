/* usage: empty-probes BPF_OBJECT DRIVER PID
 *
 * Places the probes that the tracer would on the driver's alloc and free, at the same addresses
 * and through the same kind of link, with a program that does nothing. They last until stdin ends.
 */
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/kernel.h"
#include "capture/links.h"
#include "target/module.h"
#include "target/sites.h"
#include "util/mem.h"

static const char *const names[] = { "halMemAllocInner", "halMemFreeInner" };

static void check(int err, const char *action)
{
	if (err >= 0)
		return;
	fprintf(stderr, "cannot %s: %s\n", action, strerror(-err));
	exit(1);
}

static int load_program(const char *path, bool for_multi)
{
	struct bpf_object *object = bpf_object__open(path);
	struct bpf_program *program;

	check(object ? 0 : -errno, "open the BPF object");
	program = bpf_object__next_program(object, NULL);
	if (for_multi)
		bpf_program__set_expected_attach_type(program, MULTI_UPROBE_ATTACH_TYPE);
	check(bpf_object__load(object), "load the BPF object");
	return bpf_program__fd(program);
}

static struct module *open_driver(const char *path)
{
	static const char *const no_debug_dirs[] = { NULL };
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct module *driver;

	check(fd < 0 ? -errno : 0, "open the driver");
	check(module_set__open(module_set__new(no_debug_dirs), fd, path, -1, &driver),
	      "read the driver");
	return driver;
}

static void find_offsets(struct module *driver, uint64_t offsets[ARRAY_SIZE(names)])
{
	size_t count, found = 0;
	const struct module_symbol *symbols =
		module__find_symbols(driver, symbol_query__new(names, ARRAY_SIZE(names)), &count);

	for (size_t i = 0; i < count; i++) {
		struct function_sites sites;

		if (symbols[i].kind != SYMBOL_FUNCTION)
			continue;
		check(sites__find(driver, symbols[i].address, symbols[i].size, &sites),
		      "decode a function");
		check(module__code_offset(driver, sites.flat_entry,
					  &offsets[symbols[i].name_index]),
		      "locate a function");
		found++;
	}
	check(found == ARRAY_SIZE(names) ? 0 : -ENOENT, "find the driver's functions");
}

int main(int argc, char **argv)
{
	uint64_t offsets[ARRAY_SIZE(names)];
	struct link_request request = { .offsets = offsets, .count = ARRAY_SIZE(offsets) };
	struct kernel_features kernel;
	struct anchor anchor = { .kernel = &kernel };
	struct links links = { 0 };
	struct module *driver;

	if (argc != 4) {
		fprintf(stderr, "usage: %s BPF_OBJECT DRIVER PID\n", argv[0]);
		return 2;
	}
	kernel__probe(&kernel);
	driver = open_driver(argv[2]);
	find_offsets(driver, offsets);
	request.program_fd = load_program(argv[1], kernel.multi_uprobe);
	request.file_fd = module__fd(driver);
	anchor.pid = anchor.tid = (pid_t)strtol(argv[3], NULL, 10);
	check(links__attach(&links, &anchor, &request), "place the entry probes");
	request.is_uretprobe = true;
	check(links__attach(&links, &anchor, &request), "place the return probes");

	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	links__close(&links);
	return 0;
}
