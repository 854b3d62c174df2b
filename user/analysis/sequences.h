/* The operators or kernels of each device in two traces, lined up as msMemScope compares them. */
#pragma once

#include "analysis/view.h"

enum side_name {
	SIDE_BASE,
	SIDE_COMPARE,
	SIDE_COUNT
};

enum alignment {
	ALIGN_OP,
	ALIGN_KERNEL,
	ALIGN_NONE
};

struct sequences {
	enum alignment alignment;
	struct keyed devices;
	struct intern names;
};

void sequences__take(struct sequences *sequences, enum side_name side, const struct event *event);
void sequences__show(struct sequences *sequences, struct view *view);
void sequences__clear(struct sequences *sequences);
