#include "capture/warnings.h"

#include <stdarg.h>

#include "util/log.h"

#define MAX_WARNING 1024

struct queued_warning {
	struct model *model;
	pid_t pid;
	char text[MAX_WARNING];
};

static void run_warning(void *argument)
{
	const struct queued_warning *warning = argument;

	model__warn(warning->model, warning->pid, NULL, warning->text);
}

/* It is queued, since the first ones come before the trace has begun. */
void context__warn(struct context *context, pid_t pid, const char *format, ...)
{
	struct queued_warning *warning =
		timeline__add(&context->timeline, run_warning, sizeof(*warning));
	va_list args;

	*warning = (struct queued_warning){ .model = context->model, .pid = pid };
	va_start(args, format);
	vsnprintf(warning->text, sizeof(warning->text), format, args);
	va_end(args);
	log_line("%s", warning->text);
}
