/* What the analyses say of one process, cut down to a few series of each kind. */
#pragma once

#include "agent/node.h"

#define TOP_STACKS 5
#define TOP_SUSPECTS 8
#define TOP_HOLDERS 8

enum digest_list {
	DIGEST_STACK_LIVE,
	DIGEST_STACK_GROWTH,
	DIGEST_CONCLUSION,
	DIGEST_LEAKS,
	DIGEST_SUSPECTS,
	DIGEST_RETAINED,
	DIGEST_LIST_COUNT
};

struct digest_series {
	char *labels; /* to follow the process's own; no two in a list are equal */
	double value;
};

struct digest {
	struct digest_series *series[DIGEST_LIST_COUNT];
	size_t counts[DIGEST_LIST_COUNT];
};

void digest__make(struct digest *digest, const struct node *node, const struct process *process);
void digest__clear(struct digest *digest);
