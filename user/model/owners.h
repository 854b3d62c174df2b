/* Rules that tell from a Python stack what a block is for; see docs/python.md. */
#pragma once

#include "trace/stream.h"

struct owner_rule {
	const char *label;	     /* levels joined by @ */
	const char *function, *file; /* shell patterns */
	const char *unless;	     /* "@level@": not below a frame that earned this; or NULL */
};

/* A user's rules, which come before the built-in ones. All zeroes is an empty set. */
struct owner_rules {
	struct owner_rule *items;
	size_t count;
};

/* Adds the rules of a file. Logs one line on failure. */
int owner_rules__load(struct owner_rules *rules, const char *path);
void owner_rules__clear(struct owner_rules *rules);
