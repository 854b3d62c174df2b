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

#define MAX_OFFSETS (ARRAY_SIZE(names) * (1 + MAX_RETURN_SITES))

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

static void add_offset(struct module *driver, uint64_t address, uint64_t *offsets, size_t *count)
{
	check(module__code_offset(driver, address, &offsets[(*count)++]), "locate a probe");
}

/* Returns how many. */
static size_t find_offsets(struct module *driver, uint64_t offsets[MAX_OFFSETS])
{
	size_t count, found = 0, offset_count = 0;
	const struct module_symbol *symbols =
		module__find_symbols(driver, symbol_query__new(names, ARRAY_SIZE(names)), &count);

	for (size_t i = 0; i < count && found < ARRAY_SIZE(names); i++) {
		/* The allocation gives its block through a pointer. */
		bool reads_memory = symbols[i].name_index == 0;
		struct function_sites sites;

		if (symbols[i].kind != SYMBOL_FUNCTION)
			continue;
		check(sites__find(driver, symbols[i].address, symbols[i].size, reads_memory,
				  &sites),
		      "decode a function");
		if (sites.has_tail_jump)
			sites__follow_tail_jumps(driver, symbols[i].address, symbols[i].size,
						 reads_memory, &sites);
		add_offset(driver, sites.entry, offsets, &offset_count);
		for (size_t j = 0; j < sites.return_count; j++)
			add_offset(driver, sites.returns[j].address, offsets, &offset_count);
		found++;
	}
	check(found == ARRAY_SIZE(names) ? 0 : -ENOENT, "find the driver's functions");
	return offset_count;
}

int main(int argc, char **argv)
{
	uint64_t offsets[MAX_OFFSETS];
	struct link_request request = { .offsets = offsets };
	struct kernel_features kernel;
	struct anchor anchor = { .kernel = &kernel };
	struct links links = { 0 };
	struct module *driver;

	if (argc != 4) {
		fprintf(stderr, "usage: %s BPF_OBJECT DRIVER PID\n", argv[0]);
		return 2;
	}
	kernel__probe(&kernel);
	check(linker__new(&anchor.linker), "start the keeper");
	driver = open_driver(argv[2]);
	request.count = find_offsets(driver, offsets);
	request.program_fd = load_program(argv[1], kernel.multi_uprobe);
	request.module = driver;
	anchor.pid = anchor.tid = (pid_t)strtol(argv[3], NULL, 10);
	check(links__attach(&links, &anchor, &request), "place the probes");

	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	linker__free(anchor.linker);
	return 0;
}
