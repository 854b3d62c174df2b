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

enum uprobe_program {
	ON_ENTRY,
	ON_RETURN_SITE,
	ON_LOADER,
	ON_CODE_DEATH,
	ON_SPAN_ENTER,
	ON_SPAN_LEAVE,
};

struct programs {
	struct program_options options;
	const struct kernel_features *kernel;
	struct memscope_bpf *skeleton;
	/* A program is loaded for one kind of link, and verifying it takes most of an attach. So
	 * the copy for perf events waits until a kernel with multi-uprobe links has need of it.
	 */
	struct memscope_bpf *perf_skeleton;
	int perf_error;
	struct memscope_bpf *system_call_skeleton; /* likewise loaded when it is first needed */
	int system_call_error;
	int on_span_sample;
	int sites, followed, sampled;
	volatile struct control *control;
	volatile struct tracee_state *tracees;
	volatile struct rule_bucket *rules;
	volatile struct python_state *pythons;
	volatile __u64 *code_generations;
	struct ring calls, stacks, hints, spans;
	uint64_t code_address_mask;
};

/* Also starts following forks, execs and exits. @programs must be closed even on failure, and
 * @kernel must outlast it.
 */
int programs__load(struct programs *programs, const struct kernel_features *kernel,
		   const struct program_options *options);
void programs__close(struct programs *programs);

/* As links__attach(), with @program in place of the request's. */
int programs__attach(struct programs *programs, enum uprobe_program program, struct links *links,
		     const struct anchor *anchor, struct link_request request);

/* Every system call on the machine passes these programs, so keep them on only while needed. */
int programs__watch_system_calls(struct programs *programs);
bool programs__watches_system_calls(const struct programs *programs);
void programs__leave_system_calls(struct programs *programs);

/* Fills in host_pid for every tracee. Only a tracer in a PID namespace of its own needs to. */
int programs__find_host_pids(struct programs *programs);
