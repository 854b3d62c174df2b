/* Decides which processes are worth the inspections and the whole budget of their probes: those
 * whose memory has lately passed its old high mark, and those that the judge says are growing.
 */
#pragma once

#include "agent/node.h"

enum attention {
	ATTENTION_QUIET,
	ATTENTION_NEW, /* nothing grows yet, but there has been little time to see that */
	ATTENTION_GROWING,
	ATTENTION_EXPLAINED, /* all that grows is a leak with a known holder */
};

/* What the judge's word alone calls for. */
enum attention attention__for(const struct conclusion *conclusion);
/* Call it every second or so, after node__refresh(). */
enum attention attention__update(const struct node *node, struct node_process *process,
				 uint64_t now_ns);
