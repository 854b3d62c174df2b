#include "trace/gzip.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

#include "util/mem.h"
#include "util/write_all.h"

/* Adding 16 asks zlib for gzip's framing in place of its own. */
#define WINDOW_BITS (MAX_WBITS + 16)
#define MEMORY_LEVEL 8

struct gzip {
	z_stream stream;
	int fd;
	unsigned char buffer[64 * 1024];
};

struct gzip *gzip__new(int fd)
{
	struct gzip *gzip = xcalloc(1, sizeof(*gzip));

	gzip->fd = fd;
	if (deflateInit2(&gzip->stream, Z_BEST_SPEED, Z_DEFLATED, WINDOW_BITS, MEMORY_LEVEL,
			 Z_DEFAULT_STRATEGY) == Z_OK)
		return gzip;
	free(gzip);
	return NULL;
}

void gzip__free(struct gzip *gzip)
{
	if (gzip)
		deflateEnd(&gzip->stream);
	free(gzip);
}

static int pump(struct gzip *gzip, int flush)
{
	z_stream *stream = &gzip->stream;
	int err;

	do {
		stream->next_out = gzip->buffer;
		stream->avail_out = sizeof(gzip->buffer);
		if (deflate(stream, flush) == Z_STREAM_ERROR)
			return -EINVAL;
		err = write_all(gzip->fd, gzip->buffer, sizeof(gzip->buffer) - stream->avail_out);
	} while (!err && !stream->avail_out);
	return err;
}

int gzip__write(struct gzip *gzip, const char *data, size_t size)
{
	if (size > UINT_MAX)
		return -EOVERFLOW;
	gzip->stream.next_in = (const unsigned char *)data;
	gzip->stream.avail_in = size;
	return pump(gzip, Z_NO_FLUSH);
}

int gzip__flush(struct gzip *gzip)
{
	return pump(gzip, Z_SYNC_FLUSH);
}

int gzip__finish(struct gzip *gzip)
{
	return pump(gzip, Z_FINISH);
}
