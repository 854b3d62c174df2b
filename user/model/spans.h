/* Pairs one process's Python calls with their returns, or infers both from samples. */
#pragma once

#include "model/model.h"
#include "util/table.h"

#define SAMPLE_PERIOD_NS 1000000

struct spans {
	struct model *model;
	pid_t pid;
	struct table threads;
};

/* Any frame of a function stands for the function. */
void spans__enter(struct spans *spans, pid_t tid, const struct frame *frame, uint64_t time_ns);
void spans__leave(struct spans *spans, pid_t tid, const struct frame *frame, uint64_t time_ns);
void spans__sample(struct spans *spans, pid_t tid, const struct stack *stack, uint64_t time_ns);
/* For a loss, and for the end: writes the open spans, the exact ones without an end. */
void spans__flush(struct spans *spans);
