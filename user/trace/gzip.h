/* Compresses a stream onto a descriptor. */
#pragma once

#include <stddef.h>

struct gzip;

/* Returns NULL if memory is short. */
struct gzip *gzip__new(int fd);
void gzip__free(struct gzip *gzip);

int gzip__write(struct gzip *gzip, const char *data, size_t size);
/* Lets a reader decompress everything written so far. */
int gzip__flush(struct gzip *gzip);
int gzip__finish(struct gzip *gzip);
