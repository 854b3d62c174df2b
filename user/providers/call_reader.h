/* What the providers know of one address space, and their way into its ledger. */
#pragma once

#include "model/matcher.h"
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

/* Describes what one provider keeps for itself in each call reader. Either function may be NULL. */
struct provider_state {
	size_t size;
	void (*clear)(void *state);
	void (*settle)(struct call_reader *reader, void *state); /* see call_reader__settle() */
};

/* All zeroes but the matcher and write_oom_snapshot is an empty call reader. */
struct call_reader {
	struct matcher *matcher;
	struct table device_ids; /* by driver */
	bool has_one_device;
	/* A program may choose its devices at any time until it uses one. So they are read once
	 * more then, by this. May be NULL.
	 */
	void (*read_devices)(struct call_reader *reader);
	/* By the user's number: the driver's plus one, or 0 if they are the same. */
	int16_t logical_devices[MAX_USER_DEVICES];
	struct table device_memory;
	struct pool_counters pool_counters;
	struct learnt_functions learnt;
	struct table states; /* see call_reader__state() */
	uint32_t present;    /* the providers that have a function in the process, probed or not */
	uint32_t probed;

	struct table held_ooms;	  /* by thread */
	struct table oom_windows; /* by device */
	void (*write_oom_snapshot)(struct call_reader *reader, const struct oom *oom);

	struct table kernel_names;     /* by stub */
	struct table command_names;    /* by the address of the command's object */
	struct table open_operators;   /* by thread and chain */
	struct table gathered_tensors; /* by thread */
	struct table dumped_tasks;     /* by device, stream and task */
	struct table open_stages;      /* by thread and stage */
	struct intern doubted_layouts;
};

void call_reader__clear(struct call_reader *reader);
/* The state of that kind, which starts as zeroes. */
void *call_reader__state(struct call_reader *reader, const struct provider_state *kind);
/* Calls went unseen, so what was waiting for one must not be paired with a later one. */
void call_reader__forget_pending(struct call_reader *reader);
/* The process still runs at @time_ns, so what has waited for its next call or its exit is due. */
void call_reader__settle(struct call_reader *reader, uint64_t time_ns);
bool call_reader__has(const struct call_reader *reader, const struct provider *provider);

/* Applies @op as a record of @call's kind asks. */
void call_reader__apply(struct call_reader *reader, const struct call *call, struct operation *op);
/* Writes an event about @op. */
void call_reader__event(struct call_reader *reader, enum event_kind event,
			const struct operation *op, const struct attrs *attrs);

/* Says so on stderr and in the trace. */
void call_reader__warn(struct call_reader *reader, const char *subject, const char *problem);
/* Says once that @what, a private structure of the target's, is not as expected. */
void call_reader__doubt_layout(struct call_reader *reader, const char *what);

/* Call it before relying on the devices' numbers. */
void call_reader__use_devices(struct call_reader *reader);
/* NULL until @driver's numbering has been read, into what the second returns. */
const struct device_ids *call_reader__device_ids(const struct call_reader *reader,
						 const struct driver *driver);
struct device_ids *call_reader__add_device_ids(struct call_reader *reader,
					       const struct driver *driver);
/* Gives @kind the host-wide id of its device, if @driver has told it. */
void call_reader__add_host_device(struct call_reader *reader, const struct driver *driver,
				  struct block_kind *kind);
/* Takes the driver's numbers of the devices that the user counts from 0, joined by commas. */
void call_reader__set_visible_devices(struct call_reader *reader, const char *list);
struct account *call_reader__account(struct call_reader *reader, const struct block_kind *kind);
void call_reader__note_device_memory(struct call_reader *reader, int device, uint64_t total,
				     uint64_t free_bytes);
void call_reader__forget_device_memory(struct call_reader *reader, int device);
/* NULL unless the target has asked. */
const struct device_memory *call_reader__device_memory(const struct call_reader *reader,
						       int device);
