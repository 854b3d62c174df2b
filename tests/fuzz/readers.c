/* Gives libFuzzer's bytes to `report` and `diff` as a file, with every analysis turned on. */
#include <stdlib.h>
#include <unistd.h>

#include "analysis/comparison.h"
#include "analysis/report.h"
#include "util/mem.h"
#include "util/write_all.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void answer(char *path, bool is_json)
{
	const struct question question = { .at = { is_json, true, 5000 },
					   .mark = "epoch",
					   .idle_ticks = 1,
					   .has_watch = true,
					   .watch = 0x100000000200,
					   .has_task = true,
					   .task = 1 };
	const struct inputs inputs = { &path, 1, { 0 } };
	struct reader *reader = reader__new(&inputs);
	struct report *report = report__new(reader, &question);
	struct comparison *comparison = comparison__new(ALIGN_OP);

	comparison__listen(comparison, SIDE_BASE, reader, 0);
	comparison__listen(comparison, SIDE_COMPARE, reader, 1);
	if (!reader__run(reader)) {
		struct view *view = view__new(stdout, is_json, 0, 0);

		report__show(report, view);
		view__free(view);
		view = view__new(stdout, is_json, 0, 0);
		comparison__show(comparison, view);
		view__free(view);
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
