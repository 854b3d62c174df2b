/* Probes that see no allocation while memory grows are looking in the wrong place. */
#pragma once

#include "providers/call_reader.h"

/* Warns of that in the trace, and withdraws the warning if they speak. @allocated is by keyspace.
 */
void silence__check(struct call_reader *reader, const struct amount *allocated, uint64_t rss);
