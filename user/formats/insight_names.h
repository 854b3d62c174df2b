/* How a type that Insight does not know is written for it, and read back.
 *
 * Insight breaks down only six types by owner, and it sums an owner's blocks over all the types of
 * a device. So each other type gets a device of its own, "0 TORCH_CUDA", on which it is the only
 * type and is called HAL. Its real name is in the attribute `pool`.
 *
 * Insight captions an owner with what follows the longest prefix that it knows, or else as "Other".
 * So these owners start with a prefix that it knows.
 */
#pragma once

#define INSIGHT_ALIAS_SEPARATOR ' '
#define INSIGHT_ALIAS_TYPE "HAL"
#define INSIGHT_ALIAS_OWNER_PREFIX "HAL "
