#include "capture/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

/* These grant a lease only while the server has delegated the file, and recall it when they like.
 * Their refusal is EAGAIN too, though nobody is writing.
 */
static bool depends_on_server(int fd)
{
	struct statfs status;
	unsigned int type = fstatfs(fd, &status) ? 0 : (unsigned int)status.f_type;

	return type == NFS_SUPER_MAGIC || type == CIFS_SUPER_MAGIC || type == SMB2_SUPER_MAGIC;
}

int lease__take(int fd)
{
	if (depends_on_server(fd))
		return -EINVAL;
	if (!fcntl(fd, F_SETLEASE, F_RDLCK))
		return 0;
	return errno == EAGAIN ? -ETXTBSY : -errno;
}

bool lease__is_broken(int fd)
{
	return fcntl(fd, F_GETLEASE) != F_RDLCK;
}

void lease__give_up(int fd)
{
	fcntl(fd, F_SETLEASE, F_UNLCK);
}
