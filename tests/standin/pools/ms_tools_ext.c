/* libms_tools_ext.so: stock mstx, which exports the 14 functions and has no USDT probes. */
#include "../ascend.h"

#define MSTX_API STANDIN_API
#include "mstx_impl.h"
