#include "inspect/labels.h"

#include <fnmatch.h>

#include "util/mem.h"

/* The first that matches counts. Patterns are the shell's, in any letter case. */
static const struct {
	const char *pattern, *label;
} label_rules[] = {
	{ "*.grad", "gradients" },
	{ "*.main_grad", "gradients" },
	{ "*opt*.state\\[*", "optimizer_state" },
	{ "*.exp_avg*", "optimizer_state" },
	{ "*kv_cache*", "kv_cache" },
	{ "*kvcache*", "kv_cache" },
	{ "*.[kv]_cache*", "kv_cache" },
	{ "*.key_cache*", "kv_cache" },
	{ "*.value_cache*", "kv_cache" },
	{ "*.past_key_values*", "kv_cache" },
	{ "*.past\\[*", "kv_cache" },
	{ "*.gpu_cache*", "kv_cache" },	  /* vLLM */
	{ "*.[kv]_buffer*", "kv_cache" }, /* SGLang */
	{ "*.kv_buffer*", "kv_cache" },
	{ "*.layers\\[?\\].keys", "kv_cache" }, /* transformers */
	{ "*.layers\\[?\\].values", "kv_cache" },
	{ "*._parameters\\[*", "weights" },
	{ "*._buffers\\[*", "weights" },
	{ "*._flat_weights*", "weights" },
	{ "*.param_groups\\[*", "weights" },
};

const char *label_for_path(const char *path)
{
	for (size_t i = 0; i < ARRAY_SIZE(label_rules); i++)
		if (!fnmatch(label_rules[i].pattern, path, FNM_CASEFOLD))
			return label_rules[i].label;
	return NULL;
}
