/* The page of `report --html`. It shares one pass over the input with the rest of the report. */
#pragma once

#include <stdio.h>

#include "analysis/suspects.h"
#include "trace/read/filter.h"

struct html;

struct html *html__new(struct stream *stream);
void html__free(struct html *html);
/* Once the stream has ended. */
void html__write(struct html *html, const struct conclusion *conclusion,
		 const struct filter *filter, FILE *out);
