/* Builds a heap profile in pprof's format (profile.proto, gzipped), in memory. Every profile has
 * the same sample types and holds no run-time address, so that any two can be merged or subtracted.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct profile_frame {
	const char *function;
	const char *file, *module; /* each may be NULL; a Python frame has no module */
	uint64_t offset;	   /* in the module */
	uint64_t line;		   /* 0 if unknown */
};

struct profile_label {
	const char *key;
	const char *value; /* NULL leaves the label out */
};

/* Go's four heap sample types, which profile stores already know. */
struct profile_values {
	uint64_t alloc_objects, alloc_space, inuse_objects, inuse_space;
};

struct profile;

/* pprof opens on the sample type @default_type. The profile copies every string that it is given.
 */
struct profile *profile__new(const char *default_type);
void profile__free(struct profile *profile);

/* Equal frames get the same id. */
uint64_t profile__location(struct profile *profile, const struct profile_frame *frame);
/* @locations are innermost first. */
void profile__sample(struct profile *profile, const uint64_t *locations, size_t location_count,
		     const struct profile_label *labels, size_t label_count,
		     const struct profile_values *values);
void profile__comment(struct profile *profile, const char *text);
/* Call once. @start_ns is Unix time. The caller frees *@data. */
int profile__finish(struct profile *profile, uint64_t start_ns, uint64_t duration_ns, void **data,
		    size_t *size);
