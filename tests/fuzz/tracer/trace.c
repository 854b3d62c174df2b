#include "trace.h"

#include <assert.h>
#include <yajl/yajl_parse.h>

#include "formats/jsonl.h"

static struct jsonl *jsonl;
static yajl_handle parser;

/* These two take the place of formats/output.c and its thread. */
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
	static const struct jsonl_header header = {
		probes, true, true, .emit = EMIT_EVENT | EMIT_BLOCK | EMIT_ALLOCATION
	};

	parser = yajl_alloc(NULL, NULL, NULL);
	yajl_config(parser, yajl_allow_multiple_values, 1);
	jsonl = jsonl__new(NULL, &header);
	jsonl__flush(jsonl);
	return model__new(jsonl__sink(jsonl));
}

void trace__show(struct model *model, const struct stack *stack)
{
	static const struct attrs attrs;

	model__event(model,
		     &(struct event){ "MALLOC", "HAL", "", .attrs = &attrs, .stack = stack });
}

void trace__end(struct model *model)
{
	yajl_status status;

	for (size_t i = 0; i < model->pool_count; i++)
		assert(model->pools[i]->current_bytes == 0);
	model__rank_holders(model);
	jsonl__summary(jsonl, model);
	jsonl__flush(jsonl);
	status = yajl_complete_parse(parser);
	assert(status == yajl_status_ok);
	jsonl__free(jsonl);
	yajl_free(parser);
	model__free(model);
}
