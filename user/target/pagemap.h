/* The bits of an entry of /proc/PID/pagemap: the kernel's Documentation/admin-guide/mm/pagemap.rst
 */
#pragma once

#include <stdint.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_FILE_OR_SHARED (UINT64_C(1) << 61)
#define PAGE_GUARD (UINT64_C(1) << 58)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)
#define PAGE_FRAME ((UINT64_C(1) << 55) - 1)
