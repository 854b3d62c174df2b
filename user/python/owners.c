#include "python/owners.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* vllm/worker, vllm/v1/worker and vllm_ascend/worker: the workers and their model runners. */
#define VLLM_WORKER "*/vllm*/worker/*.py"
#define FSDP1(file) "*/torch/distributed/fsdp/" file
/* In fsdp/_fully_shard, and before PyTorch 2.6 in _composable/fsdp. */
#define FSDP2(file) "*/torch/distributed/*/_fsdp_" file

/* The labels are msMemScope's, which has none for waking up. */
static const struct owner_rule built_in[] = {
	{ "optimizer_state", "step", "*/torch/optim/*.py", NULL },
	/* Optimizer wraps the step of every subclass, wherever that is defined, in this. */
	{ "optimizer_state", "wrapper", "*/torch/optim/optimizer.py", NULL },
	{ "vllm@weights", "load_model", VLLM_WORKER, NULL },
	{ "vllm@kv_cache", "initialize_kv_cache", VLLM_WORKER, NULL },
	{ "vllm@kv_cache", "_allocate_kv_cache", VLLM_WORKER, NULL },
	{ "vllm@profile", "profile_run", VLLM_WORKER, NULL },
	{ "vllm@warmup", "compile_or_warm_up_model", VLLM_WORKER, NULL },
	{ "vllm@graph_pool", "capture_model", VLLM_WORKER, NULL },
	/* The V0 engine's profiling run goes through it. */
	{ "vllm@serve", "execute_model", VLLM_WORKER, "@profile@" },
	/* The second half of a step, and the step of a data-parallel rank that has no request. */
	{ "vllm@serve", "sample_tokens", VLLM_WORKER, NULL },
	{ "vllm@serve", "execute_dummy_batch", VLLM_WORKER, NULL },
	{ "vllm@wake_up", "wake_up", VLLM_WORKER, NULL },

	{ "fsdp1@activation", "forward", FSDP1("fully_sharded_data_parallel.py"), NULL },
	{ "fsdp1@backward", "_pre_backward_hook", FSDP1("_runtime_utils.py"), NULL },
	{ "fsdp1@backward", "_post_backward_hook", FSDP1("_runtime_utils.py"), NULL },
	{ "fsdp1@gradient", "_reduce_grad", FSDP1("_runtime_utils.py"), NULL },
	{ "fsdp1@sharded_weight", "_init_flat_param_and_metadata", FSDP1("*flat_param.py"), NULL },
	/* It copies out this rank's share, which is what stays. */
	{ "fsdp1@sharded_weight", "shard", FSDP1("*flat_param.py"), NULL },
	{ "fsdp1@all_gather", "_alloc_padded_unsharded_flat_param", FSDP1("*flat_param.py"), NULL },

	{ "fsdp2@activation", "_pre_forward", FSDP2("state.py"), NULL },
	{ "fsdp2@activation", "_post_forward", FSDP2("state.py"), NULL },
	{ "fsdp2@backward", "_pre_backward", FSDP2("state.py"), NULL },
	{ "fsdp2@backward", "post_backward", FSDP2("param_group.py"), NULL },
	{ "fsdp2@gradient", "foreach_reduce", FSDP2("collectives.py"), NULL },
	{ "fsdp2@sharded_weight", "_init_sharded_param", FSDP2("param.py"), NULL },
	{ "fsdp2@all_gather_output", "foreach_all_gather*", FSDP2("collectives.py"), NULL },
	{ "fsdp2@all_gather_output", "*_all_gather_outputs", FSDP2("param.py"), NULL },
};

/* A pattern such as app.py or myapp/cache.py stands for that file in any directory. */
static bool matches_file(const char *pattern, const char *path)
{
	while (fnmatch(pattern, path, 0)) {
		path = strchr(path, '/');
		if (!path || *pattern == '/' || *pattern == '*')
			return false;
		path++;
	}
	return true;
}

static const struct owner_rule *rule_for(const struct owner_rule *rules, size_t count,
					 const struct frame *frame)
{
	for (size_t i = 0; i < count && frame->function && frame->file; i++)
		if (!fnmatch(rules[i].function, frame->function, 0) &&
		    matches_file(rules[i].file, frame->file))
			return &rules[i];
	return NULL;
}

/* @levels begins and ends with @, so that a whole level can be searched for. */
static char *add_levels(char *levels, const char *label)
{
	char *copy = xstrdup(label), *rest;

	for (char *level = strtok_r(copy, "@", &rest); level; level = strtok_r(NULL, "@", &rest)) {
		char *wanted = xasprintf("@%s@", level), *old = levels;

		if (!strstr(old, wanted)) {
			levels = xasprintf("%s%s@", old, level);
			free(old);
		}
		free(wanted);
	}
	free(copy);
	return levels;
}

char *owner_rules__labels(const struct owner_rules *rules, const struct frame *const *frames,
			  uint32_t count)
{
	char *levels = xstrdup("@"), *labels = NULL;

	while (count--) {
		const struct owner_rule *rule =
			rule_for(rules->items, rules->count, frames[count]) ?:
				rule_for(built_in, ARRAY_SIZE(built_in), frames[count]);

		if (rule && !(rule->unless && strstr(levels, rule->unless)))
			levels = add_levels(levels, rule->label);
	}
	if (levels[1])
		labels = xasprintf("%.*s", (int)strlen(levels) - 2, levels + 1);
	free(levels);
	return labels;
}
