/* A parent that maps no allocator, as a server's does. It starts a worker for each line read from
 * stdin. A worker loads the whole Ascend stack, then prints its pid and when it began to load.
 */
#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "util/clock.h"

static int run_worker(void)
{
	uint64_t began = clock_ns(CLOCK_REALTIME);
	void *driver = dlopen("libascend_hal.so", RTLD_NOW);
	void *acl = driver ? dlopen("libacl_rt.so", RTLD_NOW) : NULL;
	int (*init)(const char *config) = acl ? dlsym(acl, "aclInit") : NULL;

	if (!init || init(NULL)) {
		fprintf(stderr, "cannot start the stand-in runtime; is LD_LIBRARY_PATH set?\n");
		return 1;
	}
	printf("%d %" PRIu64 "\n", getpid(), began);
	fflush(stdout);
	pause();
	return 0;
}

int main(int argc, char **argv)
{
	char line[16];

	if (argc > 1)
		return run_worker();
	puts("ready");
	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		pid_t pid = fork();

		if (pid < 0)
			return 1;
		if (!pid) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			execl(argv[0], argv[0], "worker", NULL);
			_exit(1);
		}
	}
	return 0;
}
