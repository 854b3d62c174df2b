/* The `event` and `event_type` of a trace's lines. Each type exists once, so two are compared by
 * address, and what generic code needs to know of one is in its fields.
 */
#pragma once

#include <stdbool.h>

enum event_kind {
	EVENT_MALLOC,
	EVENT_FREE,
	EVENT_MALLOC_FAILED,
	EVENT_FREE_FAILED,
	EVENT_CALL_FAILED,
	EVENT_SYSTEM,
	EVENT_MSTX,
	EVENT_SNAPSHOT,
	EVENT_OOM_DETAIL,
	EVENT_KERNEL_LAUNCH,
	EVENT_OP_LAUNCH,
	EVENT_ACCESS,
	EVENT_ADUMP,
	EVENT_QUEUE,
	EVENT_OTHER, /* in a saved trace, one that this version does not know */
};

extern const char *const event_kind_names[EVENT_OTHER];

enum event_kind event_kind__parse(const char *name);

enum type_role {
	ROLE_NONE,
	/* Of memory: */
	ROLE_DRIVER,	/* what a driver hands out on a device */
	ROLE_TENSORS,	/* the pool behind a dispatcher's operators */
	ROLE_BUFFERS,	/* the pool of an operator library */
	ROLE_GRAPH,	/* the pool of a framework that runs whole graphs */
	ROLE_WORKSPACE, /* scratch memory that is meant to outlast a step */
	ROLE_BORROWED,	/* someone else's memory, which takes up no more */
	/* Of events: */
	ROLE_OPERATOR_START,
	ROLE_OPERATOR_END,
};

/* A type of memory, which a provider declares, or a type of event. */
struct type {
	const char *name;
	enum type_role role;
	bool is_on_host;	   /* unless a block says otherwise */
	const struct type *inside; /* the memory that its blocks are cut from, or NULL */
	enum type_role works_on;   /* for an operator's start and end: the memory that it uses */
};

/* The types that mean something outside any provider. */
enum common_type {
	TYPE_MARK,
	TYPE_RANGE_START,
	TYPE_RANGE_END,
	TYPE_STEP,
	TYPE_START_TRACE,
	TYPE_STOP_TRACE,
	TYPE_SNAPSHOT,
	TYPE_KERNEL_LAUNCH,
	TYPE_OOM_TRIGGER,
	TYPE_OOM_TOP_ALLOC,
	TYPE_OOM_RECENT_ALLOC,
	TYPE_OOM_TOP_HOLDER,
	/* Memory that only an inspection sees. */
	TYPE_NUMPY,
	TYPE_PYTHON,
	COMMON_TYPE_COUNT,
};

extern const struct type common_types[COMMON_TYPE_COUNT];

#define TYPE(name) (&common_types[TYPE_##name])

/* Whether blocks of @inner are cut from those of @outer, directly or not. */
bool type__lies_inside(const struct type *inner, const struct type *outer);
