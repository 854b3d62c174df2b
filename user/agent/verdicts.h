/* Each process's conclusion and suspects as text, with the evidence and advice that a label cannot
 * carry.
 */
#pragma once

#include <stdio.h>

#include "agent/node.h"

void verdicts__write(FILE *out, const struct node *node);
