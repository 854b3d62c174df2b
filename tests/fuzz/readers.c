/* Gives libFuzzer's bytes to `report` and `diff` as a file, with every analysis turned on. */
#include <stdlib.h>
#include <unistd.h>

#include "analysis/comparison.h"
#include "analysis/report.h"
#include "msmemscope/dump.h"
#include "providers/registry.h"
#include "render/views.h"
#include "trace/read/reader.h"
#include "util/mem.h"
#include "util/write_all.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct view *open_view(const struct stream *stream, bool is_json)
{
	return is_json ? json_view__new(stdout, stream, 0) :
			 text_view__new(stdout, stream, 0, false);
}

static void answer(char *path, bool is_json)
{
	const struct question question = { .at = { is_json, true, 5000 },
					   .mark = "epoch",
					   .idle_ticks = 1,
					   .has_watch = true,
					   .watch = 0x100000000200,
					   .has_task = true,
					   .task = 1 };
	const struct inputs inputs = { &path, 1, .vocabulary = registry__vocabulary(), dump__read };
	struct reader *reader = reader__new(&inputs);
	struct stream *stream = reader__stream(reader);
	struct report *report = report__new(stream, &question);
	struct comparison *comparison = comparison__new(ALIGN_OP);

	comparison__listen(comparison, SIDE_BASE, stream, 0);
	comparison__listen(comparison, SIDE_COMPARE, stream, 1);
	if (!reader__run(reader)) {
		struct view *view = open_view(stream, is_json);

		report__show(report, view);
		view->finish(view);
		view = open_view(stream, is_json);
		comparison__show(comparison, view);
		view->finish(view);
	}
	comparison__free(comparison);
	report__free(report);
	reader__free(reader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* SQLite follows links, so the file needs a real name. */
	char *path = xasprintf("%s/memscope-fuzz-XXXXXX", P_tmpdir);
	int fd = mkstemp(path);

	if (fd < 0 || write_all(fd, data, size))
		abort();
	close(fd);
	answer(path, size % 2);
	unlink(path);
	free(path);
	return 0;
}
