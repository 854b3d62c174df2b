#include <stdlib.h>

#include "analysis/holder_changes.h"
#include "analysis/hosts.h"
#include "analysis/verdict_changes.h"
#include "cli/commands.h"
#include "util/log.h"

static int compare_hosts(const struct options *options)
{
	struct reader *reader = reader__new(&options->inputs);
	struct growth growth = { 0 };
	int err;

	growth__listen(&growth, reader__stream(reader));
	err = reader__run(reader);
	if (!err) {
		struct view *view = open_view(options, stdout, growth.stream);

		if (!hosts__show(&growth, view))
			log_line(
				"warning: all these traces are from one host; compare two at a time");
		view->finish(view);
	}
	growth__clear(&growth);
	reader__free(reader);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}

/* Only whole traces have @judges. */
static void show_sides(struct comparison *comparison, struct suspects *judges[SIDE_COUNT],
		       struct view *view)
{
	const struct conclusion *base = NULL, *compare = NULL;

	if (judges[SIDE_COMPARE]) {
		base = suspects__conclude(judges[SIDE_BASE], NULL);
		compare = suspects__conclude(judges[SIDE_COMPARE], NULL);
		verdict_changes__conclude(base, compare, view);
	}
	comparison__show_losses(comparison, view);
	if (compare) {
		verdict_changes__show(base, compare, view);
		holder_changes__show(suspects__holders(judges[SIDE_BASE]),
				     suspects__holders(judges[SIDE_COMPARE]), view);
	}
	comparison__show(comparison, view);
}

static int compare_sides(const struct options *options)
{
	struct comparison *comparison = comparison__new(options->alignment);
	size_t count = options->inputs.count;
	struct reader *readers[SIDE_COUNT] = { 0 };
	struct suspects *judges[SIDE_COUNT] = { 0 };
	struct inputs inputs[SIDE_COUNT];
	int err = 0;

	for (size_t i = 0; i < count; i++) {
		inputs[i] = options->inputs;
		inputs[i].paths += i;
		inputs[i].count = 1;
		readers[i] = reader__new(&inputs[i]);
		if (!options->steps[SIDE_BASE] && !options->steps[SIDE_COMPARE])
			judges[i] = suspects__new(reader__stream(readers[i]));
	}
	/* Two steps of one trace take one pass, so that it may be a pipe. */
	for (enum side_name side = 0; side < SIDE_COUNT; side++)
		comparison__listen(comparison, side, reader__stream(readers[count > 1 ? side : 0]),
				   options->steps[side]);
	for (size_t i = 0; i < count && !err; i++)
		err = reader__run(readers[i]);
	if (!err)
		err = comparison__check(comparison);
	if (!err) {
		struct view *view = open_view(options, stdout, reader__stream(readers[0]));

		show_sides(comparison, judges, view);
		view->finish(view);
	}
	comparison__free(comparison);
	for (size_t i = 0; i < count; i++) {
		suspects__free(judges[i]);
		reader__free(readers[i]);
	}
	return err ? EXIT_FAILED : EXIT_CLEAN;
}

int command_diff(const struct options *options)
{
	return options->inputs.count > SIDE_COUNT ? compare_hosts(options) : compare_sides(options);
}
