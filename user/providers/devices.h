/* The drivers that a process has, whichever they are. */
#pragma once

#include "providers/call_reader.h"

/* Reads the numbering into @reader. What a process that has gone no longer shows stays as it was.
 */
void devices__read_numbers(struct call_reader *reader, const struct driver_client *client);
/* The one whose totals stand for the process: the first that it has. NULL if it has none. */
const struct driver *devices__driver(const struct call_reader *reader);
