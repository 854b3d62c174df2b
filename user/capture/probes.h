/* One process's probes. Sites tie its placements to the addresses of one space, and only through
 * a site does BPF act on a link.
 */
#pragma once

#include "capture/space.h"

struct probes;

struct probes *probes__new(struct context *context, pid_t pid);
/* Hands the links to the closer. */
void probes__free(struct probes *probes);

/* Probes the dynamic loader. Returns true if the layout must be read again to miss no library. */
bool probes__watch_loader(struct probes *probes, struct space *space);
/* Fits the probes to the layout. Returns true if there are new ones, which do nothing before
 * probes__activate(). Updates space->providers.
 */
bool probes__fit(struct probes *probes, struct space *space);
void probes__activate(struct space *space);
/* Whether fitting is worth another try: a provider waits for the target to set something up, or
 * links wait for their file to come back.
 */
bool probes__is_waiting(const struct probes *probes);

/* For the end of a space: forgets its addresses, and what was safe only for its program. */
void probes__leave_space(struct probes *probes);
/* For the exit of the thread that the links hang on. */
void probes__unlink(struct probes *probes, struct space *space);
