/* Graphs, streams and events take memory inside the driver, through no call that gives a size. So
 * they are counted, by the stack that made them.
 */
#pragma once

#include "providers/call_reader.h"

/* Writes a reading for each stack whose counts have changed. */
void objects__publish(struct call_reader *reader);
