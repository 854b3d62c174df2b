/* The sentences of one suspect. */
#pragma once

#include "analysis/judge/trial.h"

/* Fills in `evidence`, and `advice` if it has none or is undecided. @remark may be empty. */
void write_evidence(struct suspect *suspect, const struct trend *trend, const char *remark);
