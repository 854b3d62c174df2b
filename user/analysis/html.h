/* The page of `report --html`. It shares one pass over the input with the rest of the report. */
#pragma once

#include <stdio.h>

#include "analysis/suspects.h"

struct html;

struct html *html__new(void);
void html__free(struct html *html);
struct listener *html__listener(struct html *html);
/* After reader__run(). */
void html__write(struct html *html, const struct read_totals *totals,
		 const struct suspect *suspects, size_t suspect_count, FILE *out);
