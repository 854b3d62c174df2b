/* A conclusion's suspects, as tables. */
#pragma once

#include "analysis/suspects.h"

/* `suspects`. A person gets only those that matter, unless all rows are asked for. */
void conclusion__show_suspects(const struct conclusion *conclusion, const struct stream *stream,
			       struct view *view);
/* `suspect_parts`. */
void conclusion__show_parts(const struct conclusion *conclusion, const struct stream *stream,
			    struct view *view);
/* The columns that name a suspect's line, for programs. */
void suspect__show_caller(const struct suspect *suspect, struct view *view);
