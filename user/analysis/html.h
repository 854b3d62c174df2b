/* The page of `report --html`. It shares one pass over the input with the rest of the report. */
#pragma once

#include "analysis/suspects.h"
#include "formats/whole_file.h"

struct html;

struct html *html__new(void);
void html__free(struct html *html);
struct listener *html__listener(struct html *html);
/* After reader__run(). Logs one line on failure. */
int html__write(struct html *html, const struct read_totals *totals, const struct suspect *suspects,
		size_t suspect_count, struct whole_file *out);
