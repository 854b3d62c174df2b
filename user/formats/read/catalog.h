/* One copy of each string, frame, stack, pool and site of all the inputs. All zeroes is empty. */
#pragma once

#include "formats/reader.h"
#include "util/intern.h"

#define MAX_SAVED_FRAMES 4096

struct catalog {
	struct intern texts, frames, frame_lists, stacks, pools, sites;
};

void catalog__clear(struct catalog *catalog);
/* NULL stays NULL. */
const char *catalog__text(struct catalog *catalog, const char *text);
/* Copies the strings of @frame, and ignores its id. */
const struct saved_frame *catalog__frame(struct catalog *catalog, const struct saved_frame *frame);
/* @frames are the native ones, then the Python ones. Returns NULL for a stack that says nothing. */
const struct saved_stack *catalog__stack(struct catalog *catalog,
					 const struct saved_frame *const *frames,
					 uint32_t native_count, uint32_t python_count,
					 bool truncated);
/* These two take the catalog's own pointers. */
const struct saved_pool *catalog__pool(struct catalog *catalog, const char *type, int device);
const struct saved_site *catalog__site(struct catalog *catalog, const struct saved_pool *pool,
				       const struct saved_stack *stack, const char *owner);
