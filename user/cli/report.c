#include <string.h>

#include "analysis/html.h"
#include "analysis/report.h"
#include "cli/commands.h"
#include "formats/whole_file.h"

static int run_with_page(const struct options *options, struct reader *reader,
			 struct report *report)
{
	const struct suspect *suspects;
	struct whole_file page;
	struct html *html;
	size_t count;
	int err = whole_file__open(&page, options->output, FILE_OTHER, &options->inputs);

	if (err)
		return err;
	html = html__new();
	reader__listen(reader, html__listener(html));
	err = reader__run(reader);
	if (!err) {
		suspects = suspects__rank(report__suspects(report), &count);
		html__write(html, reader__totals(reader), suspects, count, page.stream);
	}
	html__free(html);
	return whole_file__close(&page, err);
}

int command_report(const struct options *options)
{
	struct reader *reader = reader__new(&options->inputs);
	struct report *report = report__new(reader, &options->question);
	int err = options->output ? run_with_page(options, reader, report) : reader__run(reader);
	bool has_leak = false;

	if (!err) {
		bool is_stdout_taken = options->output && !strcmp(options->output, "-");
		struct view *view = view__new(is_stdout_taken ? stderr : stdout, options->is_json,
					      options->top, reader__totals(reader)->origin_ns);

		view__show_whole_stacks(view, options->whole_stacks);
		has_leak = report__show(report, view);
		view__free(view);
	}
	report__free(report);
	reader__free(reader);
	return err ? EXIT_FAILED : has_leak && options->fails_on_leak ? EXIT_LEAK : EXIT_CLEAN;
}
