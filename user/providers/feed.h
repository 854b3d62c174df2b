/* What the providers know of one address space, and their way into its books. */
#pragma once

#include "model/books.h"
#include "providers/provider.h"
#include "target/svm.h"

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

/* All zeroes but the books and write_oom_snapshot is an empty feed. */
struct feed {
	struct books *books;
	struct device_ids *npu_ids, *gpu_ids; /* NULL without such a driver */
	bool has_one_gpu;
	/* A program may choose its devices at any time until it uses one. So they are read once
	 * more then, by this. May be NULL.
	 */
	void (*read_devices)(struct feed *feed);
	/* By the user's number: the driver's plus one, or 0 if they are the same. */
	int16_t logical_devices[MAX_USER_DEVICES];
	struct table device_memory;
	struct learnt_functions learnt;
	struct mstx_state *mstx;
	struct cuda_contexts *cuda;
	uint32_t present; /* the providers that have a function in the process, probed or not */
	uint32_t probed;

	struct table held_ooms;	  /* by thread */
	struct table oom_windows; /* by device */
	void (*write_oom_snapshot)(struct feed *feed, uint64_t oom_id);

	struct table kernel_names;     /* by stub */
	struct table command_names;    /* by the address of torch_npu's OpCommand */
	struct table open_operators;   /* by thread and chain */
	struct table gathered_tensors; /* by thread */
	struct table dumped_tasks;     /* by device, stream and task */
	struct table open_stages;      /* by thread and stage */
	struct intern doubted_layouts;
};

void feed__clear(struct feed *feed);
/* Calls went unseen, so what was waiting for one must not be paired with a later one. */
void feed__forget_pending(struct feed *feed);
/* The process is still running: what was put off in case it was about to exit takes effect. */
void feed__settle(struct feed *feed);
bool feed__has(const struct feed *feed, const struct provider *provider);

/* Applies @op as a record of @call's kind asks. */
void feed__apply(struct feed *feed, const struct call *call, struct operation *op);
/* Writes an event about @op. */
void feed__event(struct feed *feed, const char *event, const struct operation *op,
		 const struct attrs *attrs);

/* Says once that @what, a private structure of the target's, is not as expected. */
void feed__doubt_layout(struct feed *feed, const char *what);

/* Call it before relying on the devices' numbers. */
void feed__use_devices(struct feed *feed);
/* Gives @kind the host-wide id of its device, if the driver behind @keyspace has told it. */
void feed__add_host_device(struct feed *feed, enum keyspace keyspace, struct block_kind *kind);
/* Takes the value of ASCEND_RT_VISIBLE_DEVICES. */
void feed__set_visible_devices(struct feed *feed, const char *list);
/* The kind of a pool's block. Frameworks give the user's device number, which is turned into the
 * driver's; the driver block at @address, if there is one, has the last word on that.
 */
struct block_kind feed__pool_kind(struct feed *feed, const char *type, int user_device,
				  uint64_t address);
struct pool *feed__pool(struct feed *feed, const struct block_kind *kind);
void feed__note_device_memory(struct feed *feed, int device, uint64_t total, uint64_t free_bytes);
void feed__forget_device_memory(struct feed *feed, int device);
/* NULL unless the target has asked. */
const struct device_memory *feed__device_memory(const struct feed *feed, int device);
