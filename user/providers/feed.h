/* What the providers know of one address space, and their way into its books. */
#pragma once

#include "model/books.h"
#include "model/oom_record.h"
#include "providers/driver.h"
#include "providers/list.h"
#include "providers/pool_counters.h"

#define MAX_USER_DEVICES 64

struct device_memory {
	uint64_t total, free;
};

/* Functions that only the target's calls reveal: run-time addresses, and when each was probed. */
struct learnt_functions {
	size_t count;
	uint64_t addresses[MAX_LOCATED];
	uint64_t live_ns[MAX_LOCATED]; /* 0 until it is */
	bool wants_probes;
};

/* Describes what one provider keeps for itself in each feed. Either function may be NULL. */
struct feed_state {
	size_t size;
	void (*clear)(void *state);
	void (*settle)(struct feed *feed, void *state); /* see feed__settle() */
};

/* All zeroes but the books and write_oom_snapshot is an empty feed. */
struct feed {
	struct books *books;
	struct table device_ids; /* by driver */
	bool has_one_device;
	/* A program may choose its devices at any time until it uses one. So they are read once
	 * more then, by this. May be NULL.
	 */
	void (*read_devices)(struct feed *feed);
	/* By the user's number: the driver's plus one, or 0 if they are the same. */
	int16_t logical_devices[MAX_USER_DEVICES];
	struct table device_memory;
	struct pool_counters pool_counters;
	struct learnt_functions learnt;
	struct table states; /* see feed__state() */
	uint32_t present;    /* the providers that have a function in the process, probed or not */
	uint32_t probed;

	struct table held_ooms;	  /* by thread */
	struct table oom_windows; /* by device */
	void (*write_oom_snapshot)(struct feed *feed, const struct oom *oom);

	struct table kernel_names;     /* by stub */
	struct table command_names;    /* by the address of the command's object */
	struct table open_operators;   /* by thread and chain */
	struct table gathered_tensors; /* by thread */
	struct table dumped_tasks;     /* by device, stream and task */
	struct table open_stages;      /* by thread and stage */
	struct intern doubted_layouts;
};

void feed__clear(struct feed *feed);
/* The state of that kind, which starts as zeroes. */
void *feed__state(struct feed *feed, const struct feed_state *kind);
/* Calls went unseen, so what was waiting for one must not be paired with a later one. */
void feed__forget_pending(struct feed *feed);
/* The process still runs at @time_ns, so what has waited for its next call or its exit is due. */
void feed__settle(struct feed *feed, uint64_t time_ns);
bool feed__has(const struct feed *feed, const struct provider *provider);

/* Applies @op as a record of @call's kind asks. */
void feed__apply(struct feed *feed, const struct call *call, struct operation *op);
/* Writes an event about @op. */
void feed__event(struct feed *feed, enum event_kind event, const struct operation *op,
		 const struct attrs *attrs);

/* Says so on stderr and in the trace. */
void feed__warn(struct feed *feed, const char *subject, const char *problem);
/* Says once that @what, a private structure of the target's, is not as expected. */
void feed__doubt_layout(struct feed *feed, const char *what);

/* Call it before relying on the devices' numbers. */
void feed__use_devices(struct feed *feed);
/* NULL until @driver's numbering has been read, into what the second returns. */
const struct device_ids *feed__device_ids(const struct feed *feed, const struct driver *driver);
struct device_ids *feed__add_device_ids(struct feed *feed, const struct driver *driver);
/* Gives @kind the host-wide id of its device, if @driver has told it. */
void feed__add_host_device(struct feed *feed, const struct driver *driver, struct block_kind *kind);
/* Takes the driver's numbers of the devices that the user counts from 0, joined by commas. */
void feed__set_visible_devices(struct feed *feed, const char *list);
struct account *feed__account(struct feed *feed, const struct block_kind *kind);
void feed__note_device_memory(struct feed *feed, int device, uint64_t total, uint64_t free_bytes);
void feed__forget_device_memory(struct feed *feed, int device);
/* NULL unless the target has asked. */
const struct device_memory *feed__device_memory(const struct feed *feed, int device);
