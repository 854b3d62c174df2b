#include "capture/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/links.h"
#include "memscope.skel.h"
#include "providers/registry.h"

#define STACK_RING_SIZE (8UL << 20)
#define SPAN_RING_SIZE (16UL << 20)
#define TRACEES_SIZE (MAX_TRACEES * sizeof(struct tracee_state))
#define RULES_SIZE (RULE_BUCKETS * sizeof(struct rule_bucket))
#define PYTHONS_SIZE (MAX_TRACEES * sizeof(struct python_state))
#define GENERATIONS_SIZE (CODE_GENERATIONS * sizeof(__u64))

/* The stack lies at the top of user space, and a pointer's signature sits above that. */
static uint64_t code_address_mask(void)
{
#ifdef __aarch64__
	return ~0ULL >> __builtin_clzll((uintptr_t)__builtin_frame_address(0));
#else
	return ~0ULL;
#endif
}

static int configure(struct memscope_bpf *skeleton, const struct kernel_features *kernel,
		     const struct program_options *options)
{
	struct settings *settings = (struct settings *)&skeleton->rodata->settings;

	settings->code_address_mask = code_address_mask();
	settings->wake_level = options->ring_size / 8;
	settings->stack_page_limit = STACK_RING_SIZE / 4 * 3;
	settings->pid_namespace = kernel->pid_namespace;
	settings->sample_bytes = options->sample_bytes;
	settings->native_stacks = options->native_stacks;
	settings->python_stacks = options->python_stacks;
	settings->follow_children = options->follow_children;
	registry__fill_specs(settings);
	bpf_map__set_max_entries(skeleton->maps.span_ring,
				 options->python_trace ? SPAN_RING_SIZE : (uint32_t)getpagesize());
	if (!options->sample_bytes)
		bpf_map__set_max_entries(skeleton->maps.sampled, 1);
	bpf_program__set_autoload(skeleton->progs.on_span_sample, options->python_trace);
	bpf_program__set_autoload(skeleton->progs.on_system_call, false);
	bpf_program__set_autoload(skeleton->progs.on_system_call_end, false);
	/* An iterator is checked against the kernel's own BTF; a file will not do. */
	bpf_program__set_autoload(skeleton->progs.find_host_pids,
				  kernel->pid_namespace && kernel->btf);
	return bpf_map__set_max_entries(skeleton->maps.call_ring, (uint32_t)options->ring_size) ?:
		       bpf_map__set_max_entries(skeleton->maps.stack_ring, STACK_RING_SIZE);
}

static bool is_uprobe(const struct bpf_program *program)
{
	return bpf_program__type(program) == BPF_PROG_TYPE_KPROBE;
}

static bool is_for_system_calls(const struct bpf_program *program)
{
	return strstr(bpf_program__name(program), "system_call");
}

static int open_skeleton(const struct programs *programs, bool for_multi,
			 struct memscope_bpf **result)
{
	const struct program_options *options = &programs->options;
	LIBBPF_OPTS(bpf_object_open_opts, open_options, .btf_custom_path = options->btf_path);
	struct memscope_bpf *skeleton = memscope_bpf__open_opts(&open_options);
	struct bpf_program *program;

	*result = skeleton;
	if (!skeleton)
		return -errno;
	bpf_program__set_autoload(skeleton->progs.on_span_enter, options->python_trace);
	bpf_program__set_autoload(skeleton->progs.on_span_leave, options->python_trace);
	bpf_object__for_each_program(program, skeleton->obj)
		if (for_multi && is_uprobe(program))
			bpf_program__set_expected_attach_type(
				program, (enum bpf_attach_type)MULTI_UPROBE_ATTACH_TYPE);
	return 0;
}

/* Loads only the programs that @is_wanted picks, on the first skeleton's maps. */
static int load_more(const struct programs *programs,
		     bool (*is_wanted)(const struct bpf_program *program),
		     struct memscope_bpf **result)
{
	struct memscope_bpf *skeleton;
	struct bpf_map *map, *first = NULL;
	struct bpf_program *program;
	int err = open_skeleton(programs, false, &skeleton);

	if (err)
		return err;
	bpf_object__for_each_program(program, skeleton->obj)
		if (!is_wanted(program))
			bpf_program__set_autoload(program, false);
	bpf_object__for_each_map(map, skeleton->obj) {
		first = bpf_object__next_map(programs->skeleton->obj, first);
		err = err ?: bpf_map__reuse_fd(map, bpf_map__fd(first));
	}
	err = err ?: bpf_object__load(skeleton->obj);
	if (err)
		memscope_bpf__destroy(skeleton);
	else
		*result = skeleton;
	return err;
}

int programs__watch_system_calls(struct programs *programs)
{
	int err = 0;

	if (programs__watches_system_calls(programs))
		return 0;
	if (!programs->system_call_skeleton)
		err = load_more(programs, is_for_system_calls, &programs->system_call_skeleton);
	err = err ?: memscope_bpf__attach(programs->system_call_skeleton);
	if (err && programs->system_call_skeleton)
		programs__leave_system_calls(programs);
	programs->system_call_error = err;
	return err;
}

bool programs__watches_system_calls(const struct programs *programs)
{
	return programs->system_call_skeleton &&
	       programs->system_call_skeleton->links.on_system_call;
}

void programs__leave_system_calls(struct programs *programs)
{
	memscope_bpf__detach(programs->system_call_skeleton);
}

static int uprobe_fd(const struct memscope_bpf *skeleton, enum uprobe_program program)
{
	const struct bpf_program *const all[] = {
		[ON_ENTRY] = skeleton->progs.on_entry,
		[ON_RETURN_SITE] = skeleton->progs.on_return_site,
		[ON_LOADER] = skeleton->progs.on_loader,
		[ON_CODE_DEATH] = skeleton->progs.on_code_death,
		[ON_SPAN_ENTER] = skeleton->progs.on_span_enter,
		[ON_SPAN_LEAVE] = skeleton->progs.on_span_leave,
	};

	return bpf_program__fd(all[program]);
}

int programs__attach(struct programs *programs, enum uprobe_program program, struct links *links,
		     const struct anchor *anchor, struct link_request request)
{
	bool needs_copy = programs->kernel->multi_uprobe && !anchor__uses_multi(anchor);

	if (needs_copy && !programs->perf_skeleton && !programs->perf_error)
		programs->perf_error = load_more(programs, is_uprobe, &programs->perf_skeleton);
	if (needs_copy && programs->perf_error)
		return programs->perf_error;
	request.program_fd =
		uprobe_fd(needs_copy ? programs->perf_skeleton : programs->skeleton, program);
	return links__attach(links, anchor, &request);
}

static void *map_array(const struct bpf_map *map, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static int open_ring(struct ring *ring, const struct bpf_map *map)
{
	return ring__open(ring, bpf_map__fd(map), bpf_map__max_entries(map));
}

int programs__load(struct programs *programs, const struct kernel_features *kernel,
		   const struct program_options *options)
{
	struct memscope_bpf *skeleton;
	int err;

	/* libbpf reports a failure in pages, and we owe the user one line. */
	if (!getenv("MEMSCOPE_LIBBPF_LOG"))
		libbpf_set_print(NULL);
	*programs = (struct programs){ *options, kernel, .code_address_mask = code_address_mask() };
	err = open_skeleton(programs, kernel->multi_uprobe, &programs->skeleton);
	if (err)
		return err;
	skeleton = programs->skeleton;
	err = configure(skeleton, kernel, options) ?: memscope_bpf__load(skeleton);
	if (err)
		return err;

	programs->on_span_sample = bpf_program__fd(skeleton->progs.on_span_sample);
	programs->sites = bpf_map__fd(skeleton->maps.sites);
	programs->sampled = bpf_map__fd(skeleton->maps.sampled);
	programs->followed = bpf_map__fd(skeleton->maps.followed);
	programs->control = &skeleton->bss->control;
	programs->tracees = map_array(skeleton->maps.tracees, TRACEES_SIZE);
	programs->rules = map_array(skeleton->maps.rules, RULES_SIZE);
	programs->pythons = map_array(skeleton->maps.pythons, PYTHONS_SIZE);
	programs->code_generations = map_array(skeleton->maps.code_generations, GENERATIONS_SIZE);
	if (!programs->tracees || !programs->rules || !programs->pythons ||
	    !programs->code_generations)
		return -errno;
	err = open_ring(&programs->calls, skeleton->maps.call_ring);
	if (!err)
		err = open_ring(&programs->stacks, skeleton->maps.stack_ring);
	if (!err)
		err = open_ring(&programs->hints, skeleton->maps.hint_ring);
	if (!err)
		err = open_ring(&programs->spans, skeleton->maps.span_ring);
	/* The uprobe programs name no target, so this attaches only the others. */
	return err ?: memscope_bpf__attach(skeleton);
}

void programs__close(struct programs *programs)
{
	ring__close(&programs->calls);
	ring__close(&programs->stacks);
	ring__close(&programs->hints);
	ring__close(&programs->spans);
	if (programs->tracees)
		munmap((void *)programs->tracees, TRACEES_SIZE);
	if (programs->rules)
		munmap((void *)programs->rules, RULES_SIZE);
	if (programs->pythons)
		munmap((void *)programs->pythons, PYTHONS_SIZE);
	if (programs->code_generations)
		munmap((void *)programs->code_generations, GENERATIONS_SIZE);
	memscope_bpf__destroy(programs->system_call_skeleton);
	memscope_bpf__destroy(programs->perf_skeleton);
	memscope_bpf__destroy(programs->skeleton);
	*programs = (struct programs){ 0 };
}

int programs__find_host_pids(struct programs *programs)
{
	struct bpf_link *link = programs->skeleton->links.find_host_pids;
	int fd = link ? bpf_iter_create(bpf_link__fd(link)) : -EOPNOTSUPP;
	char nothing[8];
	int err;

	if (fd < 0)
		return fd;
	/* The program prints nothing, so one read runs it over every task. */
	err = read(fd, nothing, sizeof(nothing)) < 0 ? -errno : 0;
	close(fd);
	return err;
}
