/* The operators or kernels of each device in two traces, lined up as msMemScope compares them. */
#pragma once

#include "analysis/comparison.h"

struct sequences {
	enum alignment alignment;
	struct keyed devices;
	struct intern names;
};

void sequences__take(struct sequences *sequences, enum side_name side,
		     const struct saved_event *event);
void sequences__show(struct sequences *sequences, struct view *view);
void sequences__clear(struct sequences *sequences);
