/* Gives equal stacks one id, whichever process they come from. All zeroes is an empty set. */
#pragma once

#include "model/owners.h"
#include "util/intern.h"

struct stack_set {
	struct intern texts, frames, stacks;
	struct owner_rules owners; /* borrowed */
};

/* All copy what they need, and return an object that lives as long as the set. */
const struct frame *stack_set__frame(struct stack_set *set, const struct frame *frame);
const struct stack *stack_set__stack(struct stack_set *set, const struct frame *const *native,
				     uint32_t count, bool truncated);
/* @native may be NULL. */
const struct stack *stack_set__join(struct stack_set *set, const struct stack *native,
				    const struct frame *const *python, uint32_t count,
				    bool truncated);
void stack_set__clear(struct stack_set *set);
