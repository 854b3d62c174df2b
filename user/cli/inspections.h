/* Keeps the inspector on the right processes, and gives its looks their place in the stream. It
 * works with a capture, and without one.
 */
#pragma once

#include "cli/runtime.h"
#include "inspect/inspector.h"

/* Logs one line on failure. With @repeats false, there is only the last look. */
int inspections__start(struct runtime *runtime, bool repeats);
/* The same at the agent's pace, which leaves a process alone unless it grows. */
int inspections__start_sparing(struct runtime *runtime);
/* Returns how many processes there are. */
size_t inspections__follow(struct runtime *runtime);
/* Passes on the looks that have been made. */
void inspections__collect(struct runtime *runtime);
/* Waits for the looks after inspector__finish(), or for a signal to stop, and passes them on. */
void inspections__wait(struct runtime *runtime);
/* Without a capture: ends the processes that are left. */
void inspections__end(struct runtime *runtime);
