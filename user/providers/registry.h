/* All providers, with their rows numbered in one sequence that BPF shares. */
#pragma once

#include "providers/provider.h"

/* A set of providers: bit i stands for providers[i]. */
typedef uint32_t provider_mask;

/* What --probes asked for. */
struct provider_choice {
	provider_mask named;
	bool automatic;
};

#define MAX_PROVIDERS 32

extern const struct provider *const providers[];
extern const size_t provider_count;

/* Adds a provider's name, or `auto`, in any letter case. Returns false if it is neither. */
bool provider_choice__add(struct provider_choice *choice, const char *name);
provider_mask provider_choice__resolve(const struct provider_choice *choice, bool has_accelerator);
/* Fills a NULL-terminated list. */
void provider_names(provider_mask mask, const char *names[MAX_PROVIDERS + 1]);

size_t registry__row_count(void);
const struct probe_row *registry__row(size_t index);
size_t registry__provider_of(size_t row_index);
void registry__fill_specs(struct settings *settings);
bool probe_row__releases(const struct probe_row *row);

/* Fills all of @op but its stack, time and doubt. Returns false for a row that does not exist. */
bool registry__decode(const struct call_record *record, struct operation *op);
