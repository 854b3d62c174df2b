/* libacl_rt.so: each function is one jump, so it has no frame and no return site. */
#include "../ascend.h"

#define ACL_FORWARD(name, parameters, arguments) \
	int name parameters                      \
	{                                        \
		return name##Impl arguments;     \
	}

ACL_FUNCTIONS(ACL_FORWARD)
