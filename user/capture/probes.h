/* One process's probes. Links belong to the process and a file, and survive an exec or a reload;
 * sites tie them to the addresses of one space, and only with those does BPF act on them.
 */
#pragma once

#include "capture/space.h"

struct probes;

struct probes *probes__new(struct context *context);
/* Hands the links to the closer. */
void probes__free(struct probes *probes);

/* Probes the dynamic loader. Returns true if the layout must be read again to miss no library. */
bool probes__watch_loader(struct probes *probes, struct space *space);
/* Fits the probes to the layout. Returns true if there are new ones, which do nothing before
 * probes__activate(). Updates space->providers.
 */
bool probes__fit(struct probes *probes, struct space *space);
void probes__activate(struct space *space);

/* For the end of a space: forgets its addresses, and what was safe only for its program. */
void probes__leave_space(struct probes *probes);
/* For the exit of the thread that the links hang on. */
void probes__unlink(struct probes *probes, struct space *space);
