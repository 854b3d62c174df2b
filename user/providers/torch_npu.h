/* What other providers need of torch_npu's. */
#pragma once

#include "providers/ascend_driver.h"

extern const struct type pta_type;
