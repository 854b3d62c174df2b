/* The only code in the stand-in that imports pthread_cancel. */
#include <pthread.h>

#include "puppet.h"

void puppet::cancel_this_thread()
{
	pthread_cancel(pthread_self());
	pthread_testcancel();
}
