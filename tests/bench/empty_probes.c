/* usage: empty-probes BPF_OBJECT PID
 *
 * Places the providers' probes that the tracer would, at the same addresses and through the same
 * kind of link, with a program that does nothing. They last until stdin ends.
 */
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "capture/kernel.h"
#include "capture/links.h"
#include "providers/plan.h"
#include "target/module.h"
#include "util/mem.h"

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

struct offsets {
	uint64_t *items;
	size_t count;
};

static void add_offset(struct offsets *offsets, const struct module *module, uint64_t address)
{
	uint64_t offset;

	check(module__code_offset(module, address, &offset), "locate a probe");
	offsets->items = array_grow(offsets->items, offsets->count, sizeof(offset));
	offsets->items[offsets->count++] = offset;
}

static void add_plan(struct offsets *offsets, struct planner *planner, struct locator locator,
		     size_t provider)
{
	struct plan plan = planner__plan(planner, locator, provider);

	for (const struct planned_probe *probe = plan.probes; probe < plan.probes + plan.count;
	     probe++) {
		if (probe->skipped)
			continue;
		add_offset(offsets, locator.mapping->module, probe->entry);
		for (size_t i = 0; probe->mode == RETURN_SITES && i < probe->sites.return_count;
		     i++)
			if (probe->sites.returns[i].address != probe->entry)
				add_offset(offsets, locator.mapping->module,
					   probe->sites.returns[i].address);
	}
	plan__clear(&plan);
}

static struct offsets find_offsets(struct planner *planner, struct locator locator,
				   provider_mask wanted)
{
	struct learnt_functions learnt = { 0 };
	struct offsets offsets = { 0 };

	locator.learnt = &learnt;
	for (size_t i = 0; i < provider_count; i++)
		if (wanted & 1U << i)
			add_plan(&offsets, planner, locator, i);
	return offsets;
}

static void place_probes(struct links *links, struct anchor *anchor, int program_fd)
{
	static const char *const no_debug_dirs[] = { NULL };
	struct planner *planner = planner__new((struct provider_choice){ .automatic = true });
	struct layout_reading reading;
	const struct mapping *mapping;
	struct layout layout = { 0 };
	size_t cursor = 0, placed = 0;
	provider_mask wanted;

	check(layout_reading__take(anchor->tid, &reading), "read the process");
	layout__update(&layout, &reading, 0, module_set__new(no_debug_dirs), anchor->tid);
	wanted = planner__survey(planner, &layout, 0).providers;
	while ((mapping = layout__next_module(&layout, &cursor))) {
		struct offsets offsets = find_offsets(
			planner, (struct locator){ anchor->tid, .mapping = mapping }, wanted);
		struct link_request request = { .module = mapping->module,
						.program_fd = program_fd,
						.offsets = offsets.items,
						.count = offsets.count };

		if (offsets.count)
			check(links__attach(links, anchor, &request), "place the probes");
		placed += offsets.count;
		free(offsets.items);
	}
	check(placed ? 0 : -ENOENT, "find anything to probe");
}

int main(int argc, char **argv)
{
	struct kernel_features kernel;
	struct anchor anchor = { .kernel = &kernel };
	struct links links = { 0 };

	if (argc != 3) {
		fprintf(stderr, "usage: %s BPF_OBJECT PID\n", argv[0]);
		return 2;
	}
	kernel__probe(&kernel);
	check(linker__new(&anchor.linker), "start the keeper");
	anchor.pid = anchor.tid = (pid_t)strtol(argv[2], NULL, 10);
	place_probes(&links, &anchor, load_program(argv[1], kernel.multi_uprobe));

	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	linker__free(anchor.linker);
	return 0;
}
