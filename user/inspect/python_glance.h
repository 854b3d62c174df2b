/* A glance is one reading of one object: how large it is, and what it refers to. */
#pragma once

#include "inspect/python_heap.h"

/* What a reference says about how its target is read. */
enum role {
	ROLE_PLAIN,
	ROLE_KEY,
	ROLE_KEPT, /* its owner keeps it through native code, where a look does not see it */
	/* A part of its owner, such as an instance's dict. The owner gives its references. */
	ROLE_PART,
	ROLE_NAMESPACE,	 /* a dict of attributes */
	ROLE_GLOBALS,	 /* a module's dict */
	ROLE_NAMESPACES, /* a dict whose values are namespaces, one for each thread */
	ROLE_THREAD,	 /* no object, but a thread state */
	ROLE_NONE,	 /* no object: only a name for what is under it */
};

/* Whose code something is. The user's names are preferred. */
enum origin {
	ORIGIN_USER,
	ORIGIN_PACKAGE,
	ORIGIN_STANDARD,
	ORIGIN_COUNT
};

struct edge {
	uint64_t target;
	uint32_t step;
	uint8_t urgency; /* enum urgency */
	uint8_t role;	 /* enum role */
};

struct glance {
	struct python_heap *heap;
	void (*visit)(struct glance *glance, struct edge edge);
	void *context;
	/* Give exactly the references that the object itself counts in, as the collector would. */
	bool is_counting;
	/* After reading a container's table, check that the container has not replaced it. */
	bool is_careful;
	bool is_torn;	/* it had */
	uint64_t bytes; /* as sys.getsizeof(), with attributes that are kept without a dict */
};

void glance__object(struct glance *glance, uint64_t object, const struct python_type *type,
		    enum role role);
/* Whether the interpreter has one of it for everybody, as of None and of small numbers. */
bool python_heap__is_shared(struct python_heap *heap, uint64_t object,
			    const struct python_type *type);
/* A deque's maxlen or a cache's maxsize. Returns that name, or NULL if @object has no bound. */
const char *python_heap__bound(struct python_heap *heap, uint64_t object,
			       const struct python_type *type, uint64_t *bound);
/* A visitor whose context is an edge. It gives that edge the target of the same step. */
void glance__match_step(struct glance *glance, struct edge edge);
/* The value of a key in a dict, or of an attribute that is no property; or 0. */
uint64_t python_heap__get(struct python_heap *heap, uint64_t object, const char *name);

/* --- For the files that implement it */

static inline void glance__edge(struct glance *glance, uint64_t target, uint32_t step,
				enum urgency urgency, enum role role)
{
	if (target)
		glance->visit(glance,
			      (struct edge){ target, step, (uint8_t)urgency, (uint8_t)role });
}

static inline uint64_t glance__word(const struct glance *glance, uint64_t address)
{
	return memory__u64(glance->heap->memory, address);
}

/* The reference that is kept at @address. */
static inline void glance__field(struct glance *glance, uint64_t address, uint32_t step,
				 enum urgency urgency)
{
	glance__edge(glance, glance__word(glance, address), step, urgency, ROLE_PLAIN);
}

/* Notes an allocation if it is too large for the interpreter's own pools. Returns @bytes. */
uint64_t glance__block(const struct glance *glance, uint64_t address, uint64_t bytes);

/* python_containers.c. Each adds to `bytes` what the container has apart from itself. */
void glance__items(struct glance *glance, uint64_t address, uint64_t count, uint32_t step);
void glance__list(struct glance *glance, uint64_t list);
void glance__set(struct glance *glance, uint64_t set);
void glance__deque(struct glance *glance, uint64_t deque);
void glance__simple_queue(struct glance *glance, uint64_t queue);
void glance__dict(struct glance *glance, uint64_t dict, enum role role);
uint64_t glance__dict_bytes(const struct glance *glance, uint64_t dict);
/* An instance's attributes, whose names its class keeps. */
void glance__values(struct glance *glance, uint64_t keys, uint64_t values);
typedef void entry_visitor(struct glance *glance, uint64_t key, uint64_t value);
void glance__entries(struct glance *glance, uint64_t dict, entry_visitor *visit);

/* python_frames.c */
void glance__code(struct glance *glance, uint64_t code);
void glance__closure(struct glance *glance, uint64_t function);
void glance__frame_object(struct glance *glance, uint64_t frame);
void glance__generator(struct glance *glance, uint64_t generator);
/* The running frames of @thread whose code is of @origin, outermost first. */
void glance__thread(struct glance *glance, uint64_t thread, enum origin origin,
		    const char *standard);
/* Of the file that the str @name names. @standard is the standard library's directory. */
enum origin python_heap__origin(struct python_heap *heap, uint64_t name, const char *standard);
