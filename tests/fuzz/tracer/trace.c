#include "trace.h"

#include <assert.h>
#include <yajl/yajl_parse.h>

#include "providers/ascend_driver.h"
#include "providers/registry.h"

static struct writer *writer;
static yajl_handle parser;

/* These two take the place of trace/output.c and its thread. */
void output__write(struct output *output, const char *data, size_t size)
{
	yajl_status status = yajl_parse(parser, (const unsigned char *)data, size);

	(void)output;
	assert(status == yajl_status_ok);
}

void output__wait(struct output *output)
{
	(void)output;
}

struct model *trace__begin(void)
{
	static const char *const probes[] = { NULL };
	static const struct trace_header header = {
		probes, true, true, .emit = EMIT_EVENT | EMIT_BLOCK | EMIT_ALLOCATION
	};
	struct model *model = model__new(registry__vocabulary());

	parser = yajl_alloc(NULL, NULL, NULL);
	yajl_config(parser, yajl_allow_multiple_values, 1);
	writer = writer__new(&model->stream, NULL, &header);
	writer__flush(writer);
	return model;
}

void trace__show(struct model *model, const struct stack *stack)
{
	struct event event = { EVENT_MALLOC, .type = &hal_type, .process = model__process(model, 1),
			       .stack = stack };

	stream__event(&model->stream, &event, true);
}

void trace__end(struct model *model)
{
	yajl_status status;

	for_each_item(const struct pool, pool, &model->stream.pools)
		assert(!pool->sums.held.samples);
	model__write_summary(model, writer);
	writer__flush(writer);
	status = yajl_complete_parse(parser);
	assert(status == yajl_status_ok);
	writer__free(writer);
	yajl_free(parser);
	model__free(model);
}
