/* What mstx's calls mean. Both routes lay their operands and payloads out the same way. */
#pragma once

#include "mstx_probes.h"
#include "providers/call_reader.h"

#define MSTX_DOMAIN_SIZE 64

/* The rank of mstx among the routes to torch_npu's blocks. */
#define MSTX_LAYER 2

enum mstx_variant {
	MSTX_USDT,	   /* the payload names the domain */
	MSTX_STOCK,	   /* the call takes no domain */
	MSTX_STOCK_DOMAIN, /* it takes a handle, which names nothing */
};

/* Operands: domain, message, stream, range id. */
struct mstx_text_payload {
	char domain[MSTX_DOMAIN_SIZE];
	char text[1024];
};

/* Operands on the USDT route: domain, device, ptr, size. */
struct mstx_heap_payload {
	char domain[MSTX_DOMAIN_SIZE];
	__u64 range_address;
	struct mstx_range range;
};

struct mstx_batch_payload {
	char domain[MSTX_DOMAIN_SIZE];
	struct {
		__u64 count, array;
	} batch;
	union {
		struct mstx_range ranges[MSTX_PROBE_BATCH];
		struct mstx_region_ref refs[MSTX_PROBE_BATCH];
		struct mstx_permission permissions[MSTX_PROBE_BATCH];
	};
};

void mstx_mark(struct call_reader *reader, const struct call *call, struct operation *op);
void mstx_range_start(struct call_reader *reader, const struct call *call, struct operation *op);
void mstx_range_end(struct call_reader *reader, const struct call *call, struct operation *op);
void mstx_domain_create(struct call_reader *reader, const struct call *call, struct operation *op);
void mstx_heap_register(struct call_reader *reader, const struct call *call, struct operation *op);
void mstx_heap_unregister(struct call_reader *reader, const struct call *call,
			  struct operation *op);
void mstx_regions_register(struct call_reader *reader, const struct call *call,
			   struct operation *op);
void mstx_regions_unregister(struct call_reader *reader, const struct call *call,
			     struct operation *op);
void mstx_permissions_assign(struct call_reader *reader, const struct call *call,
			     struct operation *op);
