#include "capture/trap_costs.h"

#include <unistd.h>

#include "capture/programs.h"
#include "providers/plan.h"
#include "target/module.h"
#include "util/clock.h"
#include "util/mem.h"

#define CALLS 64
#define ROUNDS 4
/* BPF's own work on a call, with a stack, takes about as long as this many emulated traps. */
#define WORK_IN_TRAPS 1
/* Used if the tracer cannot probe itself: the worst that has been measured. */
#define FALLBACK_EMULATED_NS 2000
#define FALLBACK_STEPPED_NS 7000

#ifdef __aarch64__
#define EMULATED "b 1f\n1:"
#define STEPPED "mov x9, x9"
#else
#define EMULATED "nop"
#define STEPPED "mov %rax, %rax"
#endif

void trap_emulated(void);
void trap_stepped(void);

__asm__(".pushsection .text\n"
	".balign 16\ntrap_emulated: " EMULATED "\nret\n"
	".balign 16\ntrap_stepped: " STEPPED "\nret\n"
	".popsection");

static uint32_t time_calls(void (*function)(void))
{
	uint64_t best = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		uint64_t start = now_ns(), elapsed;

		for (int i = 0; i < CALLS; i++)
			function();
		elapsed = now_ns() - start;
		best = elapsed < best ? elapsed : best;
	}
	return (uint32_t)(best / CALLS);
}

static int probe_self(struct programs *programs, struct linker *linker, const struct layout *layout,
		      struct links *links)
{
	const uintptr_t functions[] = { (uintptr_t)trap_emulated, (uintptr_t)trap_stepped };
	const struct mapping *mapping = layout__find(layout, functions[0], 0);
	uint64_t offsets[ARRAY_SIZE(functions)];
	struct link_request request = { .offsets = offsets, .count = ARRAY_SIZE(offsets) };
	const struct anchor self = { programs->kernel, linker, getpid(), getpid() };

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
		if (!mapping || !mapping->module ||
		    module__code_offset(mapping->module, functions[i] - mapping->bias, &offsets[i]))
			return -1;
	request.module = mapping->module;
	return programs__attach(programs, ON_ENTRY, links, &self, request);
}

struct trap_costs trap_costs__measure(struct programs *programs, struct linker *linker,
				      struct module_set *modules)
{
	struct trap_costs costs = { FALLBACK_EMULATED_NS, FALLBACK_STEPPED_NS };
	struct layout_reading reading;
	struct layout layout = { 0 };
	struct links links = { 0 };

	if (layout_reading__take(getpid(), &reading))
		return costs;
	layout__update(&layout, &reading, 0, modules, getpid());
	if (!probe_self(programs, linker, &layout, &links))
		costs = (struct trap_costs){ time_calls(trap_emulated), time_calls(trap_stepped) };
	links__drop(&links);
	layout__clear(&layout);
	layout_reading__clear(&reading);
	return costs;
}

/* Which way out a call will take is not known, so this is the dearest of those that succeed. */
static uint64_t return_ns(const struct trap_costs *costs, const struct function_sites *sites)
{
	return sites__single_stepped(sites) ? costs->stepped_ns : costs->emulated_ns;
}

uint16_t trap_costs__estimate(const struct trap_costs *costs, const struct planned_probe *probe)
{
	uint64_t ns = (uint64_t)costs->emulated_ns * WORK_IN_TRAPS;

	ns += probe->sites.entry_is_emulated ? costs->emulated_ns : costs->stepped_ns;
	if (probe->mode == RETURN_SITES)
		ns += return_ns(costs, &probe->sites);
	return ns < UINT16_MAX ? (uint16_t)ns : UINT16_MAX;
}
