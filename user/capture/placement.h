/* One provider's links on one file, for one process. They do not depend on where the file is
 * mapped, so they can survive an exec or a reload.
 */
#pragma once

#include "capture/tracee.h"

/* Links, and the file offsets that they cover. */
struct link_set {
	struct links links;
	struct table offsets;
};

/* All zeroes but the first three is a placement with no links. */
struct placement {
	struct module *module;
	size_t provider;
	struct placement *next;
	struct plan plan;
	struct link_set entries, return_sites;
	uint64_t absent_ns; /* since when the process has not mapped the file, or 0 */
	bool is_planned;
	bool failed;
	const char *obstacle; /* why it has no links for now, as last logged, or NULL */
};

/* Adds the links that the plan has and the placement lacks. */
int placement__link(struct placement *placement, const struct tracee *tracee);
int placement__link_loader(struct placement *placement, const struct tracee *tracee, uint64_t hook);
/* Overlayfs copies a file of a lower layer when it is opened for writing. From then on, links go on
 * the copy, while a process that had mapped the original still runs that.
 */
bool placement__misses_mapping(const struct placement *placement, const struct tracee *tracee,
			       uint64_t bias);

/* Returns at once. */
void placement__drop_links(struct placement *placement);
/* Returns once the entry probes have gone. */
void placement__close_entries(struct placement *placement);
