/* Fires the probes that mstx_probes.h describes. */
#pragma once

#include <stdint.h>

#include "mstx_probes.h"

#define PROBE_PARAMETERS_1 uint64_t
#define PROBE_PARAMETERS_2 PROBE_PARAMETERS_1, uint64_t
#define PROBE_PARAMETERS_3 PROBE_PARAMETERS_2, uint64_t
#define PROBE_PARAMETERS_4 PROBE_PARAMETERS_3, uint64_t

#pragma GCC visibility push(hidden)
#define PROBE_DECLARE(name, count)                      \
	extern volatile uint16_t mstx_semaphore_##name; \
	void mstx_probe_##name(PROBE_PARAMETERS_##count);
MSTX_PROBES(PROBE_DECLARE)
#pragma GCC visibility pop

#define PROBE_ENABLED(name) __builtin_expect(mstx_semaphore_##name, 0)

/* The arguments are evaluated only while a tracer is attached. */
#define PROBE(name, ...) (PROBE_ENABLED(name) ? mstx_probe_##name(__VA_ARGS__) : (void)0)

/* Makes a string, or NULL, an argument. BPF cannot fault a page in, so this does. */
uint64_t probe_text(const char *text);
