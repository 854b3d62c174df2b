#include "capture/native.h"

#include <string.h>
#include <sys/param.h>

#include "capture/native_growth.h"
#include "util/log.h"

void native__follow_growth(struct tracee *tracee)
{
	const struct context *context = tracee->context;
	provider_mask added = native_growth__providers(context->native_growth, tracee->pid) &
			      ~context->options.providers.named;

	tracee->layout_changed |= added != tracee->added;
	tracee->added = added;
}

void native__fit(struct tracee *tracee)
{
	const provider_mask maps = provider_bit(&libc_maps_provider);
	struct programs *programs = &tracee->context->programs;
	volatile struct tracee_state *state = tracee->state;
	int err;

	if (!(tracee->providers & maps)) {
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
	for (size_t i = 0; i < MAX_TRACEES; i++) {
		const struct tracee *tracee = context->tracees[i];

		if (tracee && !tracee->ended_ns && tracee->state->system_calls)
			return;
	}
	programs__leave_system_calls(&context->programs);
}
