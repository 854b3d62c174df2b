/* The inspect command: one look at each process, shown as `report` would show it. */
#include <errno.h>

#include "analysis/report.h"
#include "cli/commands.h"
#include "cli/inspections.h"
#include "cli/selection.h"
#include "util/log.h"

static int check_result(const struct runtime *run)
{
	if (run->model->stream.readings)
		return 0;
	log_line("no process was left to inspect; find the server's with ps or pgrep");
	return -ESRCH;
}

int command_inspect(const struct options *options)
{
	struct runtime run = { options, .signal_fd = -1 };
	const struct trace_header header = { (const char *const[]){ NULL }, .emit = options->emit };
	struct output *output = NULL;
	struct writer *writer = NULL;
	struct stream *stream;
	struct report *report;
	int err = selection__check(options) ?: selection__check_readable(options);

	if (!err && options->output)
		err = output__open(options->output, &output);
	if (err)
		return EXIT_FAILED;
	runtime__claim_resources();
	run.model = model__new(registry__vocabulary());
	stream = &run.model->stream;
	stream->keeps_history = true;
	report = report__new(stream, &options->question);
	if (output)
		writer = writer__new(stream, output, &header);
	err = inspections__start(&run, false);
	if (!err) {
		inspections__follow(&run);
		inspector__finish(run.inspector, "request");
		inspections__wait(&run);
		inspections__end(&run);
		err = check_result(&run);
	}
	if (!err) {
		struct view *view = open_view(
			options, output && output__is_stdout(output) ? stderr : stdout, stream);

		report__show(report, view);
		view->finish(view);
	}
	if (!err && writer) {
		model__write_summary(run.model, writer);
		writer__flush(writer);
	}
	err = output__close(output) ?: err;
	inspector__free(run.inspector);
	writer__free(writer);
	report__free(report);
	model__free(run.model);
	return err ? EXIT_FAILED : EXIT_CLEAN;
}
