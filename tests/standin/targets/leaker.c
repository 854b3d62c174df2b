/* Linked statically with the driver. For each size on stdin, allocates it and prints the address.
 */
#include <stdio.h>
#include <stdlib.h>

#include "../ascend.h"

int main(void)
{
	char line[64];

	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		void *address;

		if (halMemAlloc(&address, strtoull(line, NULL, 10),
				hal_flag(SPACE_DEVICE, 0, MODULE_APP)))
			return 1;
		printf("%p\n", address);
	}
	return 0;
}
