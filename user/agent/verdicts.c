#include "agent/verdicts.h"

#include "agent/digest.h"
#include "analysis/suspect_tables.h"
#include "render/views.h"
#include "util/log.h"

void verdicts__write(FILE *out, const struct node *node)
{
	if (!node->stream->process_count)
		fputs("No process is being watched.\n", out);
	for_each_process(process, node->stream) {
		const struct conclusion *conclusion = suspects__conclude(node->suspects, process);
		struct view *view;

		fprintf(out, "== pid %d ", process->pid);
		print_untrusted(out, process->comm ?: "");
		fputc('\n', out);
		view = text_view__new(out, node->stream, TOP_SUSPECTS, false);
		view__conclusion(view, result__name(conclusion->result), conclusion->text);
		conclusion__show_suspects(conclusion, node->stream, view);
		view->finish(view);
		fputc('\n', out);
	}
}
