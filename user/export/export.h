/* Writes saved traces for other tools. */
#pragma once

#include "trace/read/reader.h"
#include "export/whole_file.h"

/* Each adds its listeners to @reader, runs it, and writes @out, which the caller then commits or
 * discards. Each logs one line on failure.
 */
int export_insight(struct reader *reader, struct whole_file *out);
int export_csv(struct reader *reader, struct whole_file *out);
int export_pprof(struct reader *reader, struct whole_file *out);
int export_perfetto(struct reader *reader, struct whole_file *out);
int export_torch_snapshot(struct reader *reader, struct whole_file *out);
