/* Reads the stack ring in two steps. Until a stack's rules are learnt, each call sends its raw
 * pages, so that comes first; loading a large library's names would hold it up for a second.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct context;

/* All zeroes is an empty reader. */
struct stack_reader {
	struct unnamed_record *first, *last;
	uint64_t waiting_ns;	/* since when `first` has waited */
	uint64_t large_rule_ns; /* the latest of any process */
};

/* Returns false if a record that is still being written keeps it from reaching @end. */
bool stack_reader__learn(struct context *context, uint64_t end);
/* Whether naming had better wait a moment, because rules are still being learnt. */
bool stack_reader__is_learning(const struct stack_reader *reader);
/* Hands all that has been read to the processes' unwinders. */
void stack_reader__name(struct context *context);
