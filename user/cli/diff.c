#include <stdlib.h>

#include "cli/commands.h"

static int compare_hosts(const struct options *options)
{
	struct reader *reader = reader__new(&options->inputs);
	struct analysis *hosts = hosts__new();
	int err;

	hosts->question = &(const struct question){ .wants_hosts = true };
	reader__listen(reader, &hosts->listener);
	err = reader__run(reader);
	if (!err) {
		struct view *view = view__new(stdout, options->is_json, options->top, 0);

		hosts->show(hosts, view);
		view__free(view);
	}
	hosts->clear(hosts);
	free(hosts);
	reader__free(reader);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}

static int compare_sides(const struct options *options)
{
	struct comparison *comparison = comparison__new(options->alignment);
	size_t count = options->inputs.count;
	struct reader *readers[SIDE_COUNT] = { 0 };
	struct inputs inputs[SIDE_COUNT];
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		inputs[i] = (struct inputs){ options->inputs.paths + i, 1, options->inputs.filter };
		readers[i] = reader__new(&inputs[i]);
	}
	/* Two steps of one trace take one pass, so that it may be a pipe. */
	for (enum side_name side = 0; side < SIDE_COUNT; side++)
		comparison__listen(comparison, side, readers[count > 1 ? side : 0],
				   options->steps[side]);
	for (size_t i = 0; i < count && !err; i++)
		err = reader__run(readers[i]);
	if (!err)
		err = comparison__check(comparison);
	if (!err) {
		struct view *view = view__new(stdout, options->is_json, options->top, 0);

		comparison__show(comparison, view);
		view__free(view);
	}
	comparison__free(comparison);
	for (size_t i = 0; i < count; i++)
		reader__free(readers[i]);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}

int command_diff(const struct options *options)
{
	return options->inputs.count > SIDE_COUNT ? compare_hosts(options) : compare_sides(options);
}
