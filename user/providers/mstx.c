/* mstx by two routes: the USDT probes of libmemscope-mstx.so, or else uprobes on the stock
 * libms_tools_ext.so. Destroying a domain and asking for the tool's id change nothing that a trace
 * shows, and get no probe.
 */
#include "providers/mstx.h"

#include "providers/torch_npu.h"
#include "util/mem.h"

static struct keyspace mstx_keys = { .name = "mstx" }, atb_keys = { "atb", .holds_operands = true };
static const struct type mstx_type = { .name = "MSTX", .inside = &hal_type };
static const struct type atb_type = { .name = "ATB", .role = ROLE_BUFFERS, .inside = &pta_type };

static const struct probe_family calls = { ACTION_NONE, &mstx_keys, SUCCESS_AT_ENTRY, &mstx_type,
					   0 };
static const struct probe_family allocs = { ACTION_ALLOC, &mstx_keys, SUCCESS_AT_ENTRY, &mstx_type,
					    OPERATION_POOLED };
static const struct probe_family frees = { ACTION_FREE, &mstx_keys, SUCCESS_AT_ENTRY, &mstx_type,
					   OPERATION_POOLED };

/* clang-format off */

#define TEXT struct mstx_text_payload
#define HEAP struct mstx_heap_payload
#define BATCH struct mstx_batch_payload
#define DOMAIN COPY_TEXT(FROM_OPERAND(0), TEXT, domain)
#define MESSAGE COPY_TEXT(FROM_OPERAND(1), TEXT, text)
#define FIRED_BATCH(member) \
	READS(DOMAIN, COPY_WORD(FROM_OPERAND(2), BATCH, batch.count), \
	      COPY_ARRAY(FROM_OPERAND(1), FROM_OPERAND(2), BATCH, member))
#define USDT(probe, call, family, read_list) \
	{ MSTX_PROBE_PROVIDER ":" #probe, &(family), MSTX_LAYER, RETURN_NONE, \
	  { ARG(0), ARG(1), ARG(2), ARG(3) }, .name = #call, .variant = MSTX_USDT, \
	  .reads = (read_list), .take = mstx_##probe }

static const struct probe_row usdt_rows[] = {
	USDT(mark, mstxMarkA, calls, READS(DOMAIN, MESSAGE)),
	USDT(range_start, mstxRangeStartA, calls, READS(DOMAIN, MESSAGE)),
	USDT(range_end, mstxRangeEnd, calls, READS(DOMAIN)),
	USDT(heap_register, mstxMemHeapRegister, calls, READS(DOMAIN)),
	USDT(heap_unregister, mstxMemHeapUnregister, calls, READS(DOMAIN)),
	USDT(regions_register, mstxMemRegionsRegister, allocs, FIRED_BATCH(ranges)),
	USDT(regions_unregister, mstxMemRegionsUnregister, frees, FIRED_BATCH(refs)),
	USDT(permissions_assign, mstxMemPermissionsAssign, calls, FIRED_BATCH(permissions)),
};

/* Every batch descriptor has its count and its array side by side. */
#define STOCK_BATCH(offset, member) \
	READS(COPY_BYTES(FROM_OPERAND(1), offset, BATCH, batch), \
	      COPY_ARRAY(FROM_MEMBER(BATCH, batch.array), FROM_MEMBER(BATCH, batch.count), BATCH, \
			 member))
/* The library's first call sets it up and then calls itself again, which must not count twice. */
#define STOCK(symbol, family, meaning, domain, read_list, ...) \
	{ #symbol, &(family), MSTX_LAYER, RETURN_SITES, { __VA_ARGS__ }, .flags = ROW_HIDES_INNER, \
	  .variant = (domain), .reads = (read_list), .take = mstx_##meaning }

static const struct probe_row stock_rows[] = {
	STOCK(mstxMarkA, calls, mark, MSTX_STOCK, READS(MESSAGE), NO_OPERAND, ARG(0), ARG(1)),
	STOCK(mstxRangeStartA, calls, range_start, MSTX_STOCK, READS(MESSAGE), NO_OPERAND, ARG(0),
	      ARG(1), RESULT),
	STOCK(mstxRangeEnd, calls, range_end, MSTX_STOCK, NULL, NO_OPERAND, ARG(0)),
	STOCK(mstxDomainCreateA, calls, domain_create, MSTX_STOCK, READS(DOMAIN), ARG(0)),
	STOCK(mstxDomainMarkA, calls, mark, MSTX_STOCK_DOMAIN, READS(MESSAGE), ARG(0), ARG(1),
	      ARG(2)),
	STOCK(mstxDomainRangeStartA, calls, range_start, MSTX_STOCK_DOMAIN, READS(MESSAGE), ARG(0),
	      ARG(1), ARG(2), RESULT),
	STOCK(mstxDomainRangeEnd, calls, range_end, MSTX_STOCK_DOMAIN, NULL, ARG(0), ARG(1)),
	STOCK(mstxMemHeapRegister, calls, heap_register, MSTX_STOCK_DOMAIN,
	      READS(COPY_BYTES(FROM_OPERAND(1), 8, HEAP, range_address),
		    COPY_BYTES(FROM_MEMBER(HEAP, range_address), 0, HEAP, range)), ARG(0), ARG(1)),
	STOCK(mstxMemHeapUnregister, calls, heap_unregister, MSTX_STOCK_DOMAIN, NULL, ARG(0), ARG(1)),
	STOCK(mstxMemRegionsRegister, allocs, regions_register, MSTX_STOCK_DOMAIN,
	      STOCK_BATCH(16, ranges), ARG(0), ARG(1)),
	STOCK(mstxMemRegionsUnregister, frees, regions_unregister, MSTX_STOCK_DOMAIN,
	      STOCK_BATCH(0, refs), ARG(0), ARG(1)),
	STOCK(mstxMemPermissionsAssign, calls, permissions_assign, MSTX_STOCK_DOMAIN,
	      STOCK_BATCH(0, permissions), ARG(0), ARG(1)),
};

/* clang-format on */

const struct provider mstx_usdt_provider = {
	"mstx",
	usdt_rows,
	ARRAY_SIZE(usdt_rows),
	"marks, ranges, and the pools that report to mstx",
	.hears_domains = true,
	.domains = DOMAINS({ "", &mstx_type, &mstx_keys, false, 0 },
			   { "atb", &atb_type, &atb_keys, false, 0 }),
	.route = "mstx-usdt",
	.types = TYPES(&mstx_type, &atb_type),
	.plumbing = PLUMBING("libms_tools_ext*", "libmemscope-mstx*"),
};

const struct provider mstx_stock_provider = {
	"mstx",
	stock_rows,
	ARRAY_SIZE(stock_rows),
	.hears_domains = true,
	.route = "mstx-uprobe",
	.better_route = &mstx_usdt_provider,
	.advice =
		"a restart with MSTX_INJECTION_PATH set to libmemscope-mstx.so would add range ids, "
		"sure domain names, long batches, ATB's pool and marks from Python",
};
