/* The sentences of one suspect. */
#pragma once

#include "analysis/judge/trial.h"

/* Fills in `evidence`, and `advice` if it has none or is undecided. */
void write_evidence(struct suspect *suspect, const struct trend *trend);
