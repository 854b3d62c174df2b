/* All providers, with their rows numbered in one sequence that BPF shares. */
#pragma once

#include "providers/call_reader.h"

/* What --probes asked for. */
struct provider_choice {
	provider_mask named;
	bool automatic;
};

/* Adds a provider's name, or `auto`, in any letter case. Returns false if it is neither. */
bool provider_choice__add(struct provider_choice *choice, const char *name);
/* Why a process that has the providers @present does not get the one at @index; NULL if it does. */
const char *provider_choice__excludes(const struct provider_choice *choice, size_t index,
				      provider_mask present);

/* Both fill a NULL-terminated list. */
void provider_names(provider_mask mask, const char *names[MAX_PROVIDERS + 1]);
void provider_routes(provider_mask mask, const char *routes[MAX_PROVIDERS + 1]);

/* The types and plumbing that all providers declare. */
struct vocabulary registry__vocabulary(void);

size_t registry__row_count(void);
const struct probe_row *registry__row(size_t index);
size_t registry__provider_of(size_t row_index);
void registry__fill_specs(struct settings *settings);
bool probe_row__releases(const struct probe_row *row);
/* The most that the function may have yet to store when its return is seen. */
enum unstored probe_row__tolerates(const struct probe_row *row);

/* Fills all of @op but its stack and doubt. Returns false for a row that does not exist. */
bool registry__decode(const struct call_record *record, struct operation *op);
/* Applies the decoded @op. @size is the record's with its payload, which must be within limits. */
void registry__take(struct call_reader *reader, const struct call_record *record, size_t size,
		    struct operation *op);
