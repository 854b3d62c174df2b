#include "providers/driver.h"

const struct type host_pinned_type = { .name = "HOST_PINNED", .is_on_host = true };
const struct type host_registered_type = { .name = "HOST_REGISTERED",
					   .role = ROLE_BORROWED,
					   .is_on_host = true };
const struct type ipc_import_type = { .name = "IPC_IMPORT", .role = ROLE_BORROWED };
