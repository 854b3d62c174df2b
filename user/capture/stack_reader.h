/* Reads the stack ring in two steps. Until a stack's rules are learnt, each call sends its raw
 * pages, so that comes first; loading a large library's names would hold it up for a second.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct context;
struct tracee;

/* All zeroes is an empty reader. */
struct stack_reader {
	struct unnamed_record *first, *last;
	uint64_t waiting_ns;	/* since when `first` has waited */
	uint64_t large_rule_ns; /* the latest of any process */
};

/* Learns the new stacks' rules, and hands the stacks to their processes' unwinders. With @may_wait,
 * it puts off the second step and returns false while rules are still being learnt.
 */
bool stack_reader__read(struct context *context, bool may_wait);
/* A stack is sent before the first record that names it, but on another ring. NULL if it is lost.
 */
const struct stack *stack_reader__find(struct tracee *tracee, uint64_t id);
