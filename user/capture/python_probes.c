#include "capture/python_probes.h"

#include <errno.h>
#include <stdlib.h>

#include "model/spans.h"

static int attach(const struct tracee *tracee, struct module *module, enum uprobe_program program,
		  const struct usdt_site *site, struct links *links)
{
	uint64_t offset;
	const struct link_request request = {
		.module = module, .offsets = &offset, .semaphores = &site->semaphore, .count = 1
	};
	int err = module__code_offset(module, site->address, &offset);

	return err ?: tracee__attach(tracee, program, links, request);
}

int python_probes__watch_code(const struct tracee *tracee, struct module *module,
			      const struct interpreter *interpreter, struct links *links)
{
	const struct usdt_site site = { .address = interpreter->code_death };

	return attach(tracee, module, ON_CODE_DEATH, &site, links);
}

/* Threads that start later inherit their parent's timer. */
static int start_timers(const struct tracee *tracee, struct links *links)
{
	struct anchor anchor = tracee__anchor(tracee);
	size_t count = 0;
	pid_t *tids = NULL;
	int err = proc__threads(tracee->pid, &tids, &count);

	for (size_t i = 0; i < count && !err; i++) {
		anchor.tid = tids[i];
		err = links__start_timer(links, &anchor, tracee->context->programs.on_span_sample,
					 SAMPLE_PERIOD_NS);
		if (err == -ESRCH)
			err = 0;
	}
	free(tids);
	return err;
}

int python_probes__watch_calls(const struct tracee *tracee, struct module *module,
			       const struct interpreter *interpreter, struct links *links)
{
	const struct call_probes *probes = &interpreter->calls;
	int err = 0;

	if (!probes->entries.count)
		return start_timers(tracee, links);
	for (size_t i = 0; i < probes->returns.count && !err; i++)
		err = attach(tracee, module, ON_SPAN_LEAVE, &probes->returns.items[i], links);
	for (size_t i = 0; i < probes->entries.count && !err; i++)
		err = attach(tracee, module, ON_SPAN_ENTER, &probes->entries.items[i], links);
	/* Any program will do, and a death too many does no harm. */
	if (!err && probes->enabler.semaphore)
		err = attach(tracee, module, ON_CODE_DEATH, &probes->enabler, links);
	return err;
}
