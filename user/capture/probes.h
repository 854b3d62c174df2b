/* One process's probes. Sites tie its placements to the addresses of one tracee, and only through
 * a site does BPF act on a link.
 */
#pragma once

#include "capture/tracee.h"

struct probes;

struct probes *probes__new(struct context *context, pid_t pid);
/* Hands the links to the closer. */
void probes__free(struct probes *probes);

/* Begins a fitting, by probing the dynamic loader. Returns true if the layout must be read again to
 * miss no library.
 */
bool probes__watch_loader(struct probes *probes, struct tracee *tracee);
/* Fits the probes to the layout. Returns true if there are new ones, which do nothing before
 * probes__activate(). Updates tracee->providers.
 */
bool probes__fit(struct probes *probes, struct tracee *tracee);
void probes__activate(struct tracee *tracee);
/* Whether fitting is worth another try: a provider waits for the target to set something up,
 * links wait for their file to come back, or a file is open for writing.
 */
bool probes__is_waiting(const struct probes *probes);
/* The providers that have no probes until a file of theirs can be linked. */
provider_mask probes__held_back(const struct probes *probes);

/* Removes all sites and plans, but no link. The next fitting begins afresh. */
void probes__unbind(struct probes *probes);
/* For the exit of the thread that the links hang on. */
void probes__unlink(struct probes *probes, struct tracee *tracee);
