#include <string.h>

#include "render/html/html.h"
#include "analysis/report.h"
#include "cli/commands.h"
#include "export/whole_file.h"
#include "render/views.h"

struct view *open_view(const struct options *options, FILE *out, const struct stream *stream)
{
	return options->is_json ? json_view__new(out, stream, options->top) :
				  text_view__new(out, stream, options->top, options->whole_stacks);
}

static int run_with_page(const struct options *options, struct reader *reader,
			 struct report *report)
{
	struct whole_file page;
	struct html *html;
	int err = whole_file__open(&page, options->output, FILE_OTHER, &options->inputs);

	if (err)
		return err;
	html = html__new(reader__stream(reader));
	err = reader__run(reader);
	if (!err)
		html__write(html, suspects__conclude(report__suspects(report), NULL),
			    &options->inputs.filter, page.stream);
	html__free(html);
	return whole_file__close(&page, err);
}

int command_report(const struct options *options)
{
	struct reader *reader = reader__new(&options->inputs);
	struct report *report = report__new(reader__stream(reader), &options->question);
	int err = options->output ? run_with_page(options, reader, report) : reader__run(reader);
	enum result result = RESULT_NO_LEAK;

	if (!err) {
		bool is_stdout_taken = options->output && !strcmp(options->output, "-");
		struct view *view = open_view(options, is_stdout_taken ? stderr : stdout,
					      reader__stream(reader));

		result = report__show(report, view);
		view->finish(view);
	}
	report__free(report);
	reader__free(reader);
	if (err || !options->fails_on_leak || result == RESULT_NO_LEAK)
		return err ? EXIT_FAILED : EXIT_CLEAN;
	return result == RESULT_LEAK ? EXIT_LEAK : EXIT_INCONCLUSIVE;
}
