#include "capture/native.h"

#include <string.h>
#include <sys/param.h>

#include "capture/native_growth.h"
#include "util/log.h"

void native__follow_growth(struct space *space)
{
	const struct context *context = space->context;
	provider_mask added = native_growth__providers(context->native_growth, space->pid) &
			      ~context->options.providers.named;

	space->layout_changed |= added != space->added;
	space->added = added;
}

void native__fit(struct space *space)
{
	const provider_mask maps = provider_bit(&libc_maps_provider);
	struct programs *programs = &space->context->programs;
	volatile struct space_state *state = space->state;
	int err;

	if (!(space->providers & maps)) {
		state->system_calls = 0;
		return;
	}
	state->system_calls = MAX(state->oldest_generation[__builtin_ctz(maps)], 1U);
	if (programs->system_call_error)
		return;
	err = programs__watch_system_calls(programs);
	if (err)
		log_line("cannot trace system calls (%s), so mappings that a program makes without "
			 "the C library get no stack; set MEMSCOPE_LIBBPF_LOG=1 to see why",
			 strerror(-err));
}

void native__tidy(struct context *context)
{
	if (!programs__watches_system_calls(&context->programs))
		return;
	for (size_t i = 0; i < MAX_SPACES; i++) {
		const struct space *space = context->spaces[i];

		if (space && !space->ended_ns && space->state->system_calls)
			return;
	}
	programs__leave_system_calls(&context->programs);
}
