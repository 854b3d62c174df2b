/* The files of a recording, in a directory that one tracer has to itself. */
#pragma once

#include <stdint.h>

#define PART_NAME_SIZE 160

/* Makes the directory if need be, locks it and returns its descriptor. Logs one line on failure. */
int parts__open_directory(const char *path);
/* Returns the descriptor of a new, private file. */
int parts__create(int directory, const char *session, uint64_t number, char name[PART_NAME_SIZE]);
/* Renames a part so that it outlasts the others. */
void parts__save(int directory, char name[PART_NAME_SIZE]);
/* Removes the oldest parts until at most @limit bytes are left, and returns how many are. Saved
 * parts go only when they take more than @saved_limit. Other files are left alone.
 */
uint64_t parts__prune(int directory, uint64_t limit, uint64_t saved_limit);
