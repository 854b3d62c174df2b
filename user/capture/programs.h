/* The loaded BPF programs and the loader's view of their maps. */
#pragma once

#include "capture/kernel.h"
#include "capture/links.h"
#include "capture/ring.h"
#include "maps.h"
#include "python.h"

struct program_options {
	size_t ring_size; /* a power of two, and at least a page */
	bool native_stacks, python_stacks, python_trace;
	bool follow_children;
	const char *btf_path;
	uint64_t sample_bytes; /* at most 2^32; 0 to send everything */
};

struct programs {
	struct memscope_bpf *skeleton;
	struct uprobe_program on_entry, on_return_site, on_uretprobe, on_loader;
	struct uprobe_program on_code_death, on_span_enter, on_span_leave;
	int on_span_sample;
	int sites, followed, sampled;
	volatile struct control *control;
	volatile struct space_state *spaces;
	volatile struct rule_bucket *rules;
	volatile struct python_state *pythons;
	volatile __u64 *code_generations;
	struct ring calls, stacks, hints, spans;
	uint64_t code_address_mask;
};

/* Also starts following forks, execs and exits. @programs must be closed even on failure. */
int programs__load(struct programs *programs, const struct kernel_features *kernel,
		   const struct program_options *options);
void programs__close(struct programs *programs);

/* Fills in host_pid for every space. Only a tracer in a PID namespace of its own needs to. */
int programs__find_host_pids(struct programs *programs);
