/* The tree of who holds whom among Python's objects. Each object is in it once, under the first
 * path that reached it, so the order of the walk decides which path is named.
 *
 * The process runs on, and an address that was read a moment ago may now hold something else. So
 * every object is looked at a second time. What has left its holder is dropped, and what has come
 * in its place is added, and is itself confirmed by a third look.
 */
#pragma once

#include <limits.h>

#include "inspect/python_glance.h"

#define NO_NODE 0

struct node {
	uint64_t address;
	uint64_t bytes : 40;
	uint64_t type : 24; /* an id, if the role is that of an object */
	uint32_t parent;    /* an earlier node */
	uint32_t first_child, sibling;
	uint32_t step;
	union {
		uint32_t digest; /* of its references, as last seen */
		uint32_t path;	 /* once the walk is over */
	};
	uint8_t role;	/* enum role */
	uint8_t origin; /* enum origin, for a root */
	bool is_gone;
	bool has_changed;
};

struct waiting_edges {
	struct waiting_edge {
		struct edge edge;
		uint32_t parent;
	} * items;
	size_t count, taken;
};

struct python_walk {
	struct python_heap *heap;
	struct node *nodes; /* the first is the parent of the roots */
	uint32_t count, expanded;
	uint32_t confirmed; /* the nodes before this have had a second look */
	struct address_set seen;
	struct address_set dropped; /* where objects come and go */
	uint32_t unheld;	    /* for the last look: the first node that has no path */
	struct address_set claimed; /* what the nodes before that one then refer to */
	struct waiting_edges waiting[TAKE_LAST + 1];
	char standard_library[PATH_MAX];
	unsigned int pauses;
	/* Told at once of each new tensor or node of a graph, which may not live long. May be NULL.
	 */
	void (*meet_tensor)(void *context, uint32_t node);
	void *context;
};

struct python_walk *python_walk__new(struct python_heap *heap);
void python_walk__free(struct python_walk *walk);

/* NULL for a node that is no object, or is gone. */
const struct python_type *python_walk__type(const struct python_walk *walk, uint32_t node);
/* The same, but also for one that is gone. */
const struct python_type *python_walk__seen_type(const struct python_walk *walk, uint32_t node);
/* Returns the new node, or NO_NODE if the target has been seen or is no object. */
uint32_t python_walk__add(struct python_walk *walk, uint32_t parent, struct edge edge);
/* A root that is no object. */
uint32_t python_walk__add_group(struct python_walk *walk, const char *name);
/* Adds it when its urgency says. */
void python_walk__offer(struct python_walk *walk, uint32_t parent, struct edge edge);
/* Walks all that the new nodes lead to, by references that are at least as urgent as @least. */
void python_walk__settle(struct python_walk *walk, enum urgency least);
/* The second look. */
void python_walk__revise(struct python_walk *walk);
/* The last, at what has been added since. It only drops, also the children of @unheld that prove
 * to have a holder.
 */
void python_walk__confirm(struct python_walk *walk, uint32_t unheld);

/* Whether a name leads to it, or led if it is gone, rather than a place in a container. */
bool python_walk__is_variable(const struct python_walk *walk, uint32_t node);
/* Its address; or, if it has died as a variable's value, that of a new value that has no node. */
uint64_t python_walk__successor(struct python_walk *walk, uint32_t node);

/* python_atexit.c: walks from the functions that wait for the exit, which are no module's. */
void python_walk__from_atexit(struct python_walk *walk, uint64_t interpreter, uint64_t modules);

/* python_roots.c: walks from the modules and the threads. False if it finds no modules. */
bool python_walk__from_roots(struct python_walk *walk);
