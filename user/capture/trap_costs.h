/* What a probe costs the target. That differs several times over between machines, so the tracer
 * measures it on itself.
 */
#pragma once

#include <stdint.h>

struct linker;
struct module_set;
struct planned_probe;
struct programs;

struct trap_costs {
	uint32_t emulated_ns; /* on an instruction that the kernel carries out itself */
	uint32_t stepped_ns;  /* on any other */
};

struct trap_costs trap_costs__measure(struct programs *programs, struct linker *linker,
				      struct module_set *modules);
/* For one call, with the work that BPF does for it. */
uint16_t trap_costs__estimate(const struct trap_costs *costs, const struct planned_probe *probe);
