/* Whole reads and writes. Each returns false and sets errno on failure. */
#ifndef BASE_IO_H
#define BASE_IO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/clock.h"

/* Waits for poll `events`, a hang-up or an error. ETIMEDOUT when the deadline passes first. */
bool io_wait(int fd, short events, deadline_t deadline);

/* On stream sockets, blocking or not. An early end is ECONNRESET, and SIGPIPE is never raised. */
bool io_receive_all(int fd, void *data, size_t length, deadline_t deadline);
bool io_send_all(int fd, const void *data, size_t length, deadline_t deadline);

/* On files. What lies past the end reads as zeros. */
bool io_read_at(int fd, void *data, size_t length, uint64_t offset);
bool io_write_at(int fd, const void *data, size_t length, uint64_t offset);

/* The size of a regular file or a block device. */
bool io_size(int fd, uint64_t *size);

#define IO_MESSAGE_FDS_MAX 128

/* One message with descriptors, on a SOCK_SEQPACKET socket. */
bool io_send_message(int socket, const void *data, size_t length, const int *fds, size_t fd_count,
                     deadline_t deadline);

/*
 * Blocks if the socket does. Returns the message's length, 0 at the end, or -1. `fd_count` brings
 * the room in `fds` and takes the number received; both may be NULL, which drops any descriptors.
 */
ssize_t io_receive_message(int socket, void *data, size_t capacity, int *fds, size_t *fd_count);

#endif
