/* What tensors are for, as far as their holder's path tells. */
#pragma once

/* "weights", "gradients", "optimizer_state", "kv_cache", or NULL. */
const char *label_for_path(const char *path);
