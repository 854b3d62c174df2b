/* What the judge answers with. */
#pragma once

#include "trace/process.h"
#include "trace/stack.h"

/* Worst first. */
enum verdict {
	VERDICT_LEAK,
	VERDICT_FRAGMENTATION,
	VERDICT_PENDING, /* freed blocks that a pool cannot use again */
	VERDICT_COPY_ON_WRITE,
	VERDICT_UNDECIDED,
	VERDICT_CACHE,
	VERDICT_WARM_UP
};

enum result {
	RESULT_NO_LEAK,
	RESULT_INCONCLUSIVE,
	RESULT_LEAK,
};

#define EVIDENCE_SIZE 360
#define REMARK_SIZE 200

/* One cause. Its names come from the target, and so do parts of its sentences: all are untrusted.
 */
struct suspect {
	enum verdict verdict;
	bool is_growing;	    /* still, at the end */
	bool matters;		    /* it stands in the way of `no-leak` */
	bool is_counted_twice;	    /* of a part: its bytes are also those of another part */
	const char *what;	    /* "tensors", "Python objects", "native heap" and the like */
	const char *type;	    /* of memory, as in `event_type`; NULL if it has none */
	int device;		    /* where it grows most */
	const struct pool *pool;    /* NULL unless probes saw its blocks */
	const struct stack *stack;  /* NULL if there is none; of several, the one with most bytes */
	const struct frame *caller; /* the frame of that stack to act on, or NULL */
	const char *held_by;	    /* a path, or NULL */
	const char *owner;	    /* NULL unless all its blocks have the same */
	const pid_t *pids;	    /* the one in which it grows most comes first */
	size_t pid_count;
	const char *comm;	  /* of that one; may be NULL */
	uint64_t bytes, blocks;	  /* live at the end; of a pool, reserved and not in use */
	uint64_t grown_bytes;	  /* the part of `bytes` that was added while tracing */
	uint64_t untouched_bytes; /* the part of that which is not resident */
	uint64_t error_bytes;	  /* half the 95% interval of `bytes`, from sampling */
	uint64_t unknown_bytes;	  /* left out of `bytes`: their frees may have been lost */
	double bytes_per_second;  /* while it grew */
	uint64_t full_in_ns; /* until its device or cgroup is full at that rate; 0 if unknown */
	uint64_t oldest_ns, mean_age_ns, newest_ns; /* ages of the live blocks; 0 if unknown */
	char evidence[EVIDENCE_SIZE];		    /* why it has this verdict */
	char remark[REMARK_SIZE];   /* the part of that beyond the shape of its growth; may be empty
				     */
	char advice[EVIDENCE_SIZE]; /* what to do next; may be empty */
	const struct suspect *parts; /* what was grouped into it, if more than one thing */
	size_t part_count;
};

struct conclusion {
	enum result result;
	const char *text;		/* a few sentences, on one line; untrusted */
	const struct suspect *suspects; /* worst first */
	size_t count;
	uint64_t pauses; /* by the budget; the stream counts each as a lost record */
	double cost;	 /* the most that the probes slowed a process, as a share; 0 if unknown */
};
