/* The names of the parts of a total. docs/host.md says what lies in each. */
#pragma once

/* Of any total: what no other part accounts for. */
#define PART_UNEXPLAINED "unexplained"

/* Of the host's. */
#define PART_TENSORS "tensors and arrays"
#define PART_PYTHON "Python objects"
#define PART_PYTHON_FREE "free space among Python objects"
#define PART_HEAP "native heap in use"
#define PART_HOLES "free holes in the heap"
#define PART_ALLOCATOR "allocator's mappings"
#define PART_MAPPINGS "anonymous mappings"
#define PART_SHARED "shared memory"
#define PART_STACKS "thread stacks"
#define PART_COPIED "pages copied after a fork"
#define PART_FILES "file pages"
