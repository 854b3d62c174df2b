/* What all traced processes share: the stream that their ledgers tell, and a few totals. */
#pragma once

#include "model/operation.h"
#include "model/owners.h"
#include "model/queues.h"
#include "trace/writer.h"

struct amount {
	uint64_t blocks, bytes;
};

struct model {
	struct stream stream;
	struct run run;
	struct table processes;			 /* by pid */
	struct owner_rules owners;		 /* borrowed */
	uint64_t sample_bytes;			 /* 0 if exact */
	struct amount allocated[KEYSPACE_COUNT]; /* exact even so; filled as ledgers close */
	uint64_t traced_ns, covered_ns;		 /* the same, under an overhead budget */
	struct queues queues;
	uint64_t last_oom_id;
};

/* Its stream starts now, on the clock of now_ns(). */
struct model *model__new(struct vocabulary vocabulary);
void model__free(struct model *model);

/* The stream hears of a process only once there is something to tell. */
struct process *model__process(struct model *model, pid_t pid);
/* Its ledgers must have been closed. */
void model__end_process(struct model *model, pid_t pid, bool has_exited);
/* Puts a warning in the trace. One with a @topic replaces the last on that topic, or if @text is
 * NULL, withdraws it.
 */
void model__warn(struct model *model, pid_t pid, const char *topic, const char *text);
void model__write_summary(struct model *model, struct writer *writer);
