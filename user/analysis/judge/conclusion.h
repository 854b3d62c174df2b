/* The few sentences that a report opens with. */
#pragma once

#include "analysis/judge/trial.h"

/* What is worth saying of some processes beside their suspects. All zeroes is of none. */
struct facts {
	size_t processes;
	uint64_t covered_ns; /* the longest that one was watched */
	size_t inspections;  /* the most that one had */
	bool has_worked, has_calls;
	bool has_totals;
	pid_t pid;			   /* of any */
	pid_t blind_pid;		   /* of one whose records were lost throughout, or 0 */
	uint64_t host_bytes, device_bytes; /* at the attach */
	struct {
		pid_t pid; /* 0 if there is none */
		const char *path, *kind, *dtype, *shape;
		int device;
		uint64_t bytes, blocks, used_bytes;
	} largest;
	struct failure failure;
	pid_t failed_pid;
	uint64_t pauses;
	double cost;
};

/* Adds those of the process on @trial. */
void facts__add(struct facts *facts, const struct trial *trial);
/* Sets the result from the suspects that @conclusion has. The caller frees the text. */
char *conclude(struct conclusion *conclusion, const struct facts *facts);
