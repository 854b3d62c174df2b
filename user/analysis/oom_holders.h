/* What held a device's memory when it ran out: at the last inspection before, and at the first
 * after, if the process lived to see one.
 */
#pragma once

#include "analysis/holders.h"

/* All zeroes, and then oom_holders__listen(). */
struct oom_holders {
	struct listener listener;
	struct holders holders;
	struct oom_scene *scenes;
	size_t count;
};

void oom_holders__listen(struct oom_holders *ooms, struct stream *stream);
void oom_holders__clear(struct oom_holders *ooms);
/* @number is the trigger's in the other tables. */
void oom_holders__add(struct oom_holders *ooms, const struct event *trigger, uint64_t number);
/* The table `oom_holders`. */
void oom_holders__show(const struct oom_holders *ooms, struct view *view);
