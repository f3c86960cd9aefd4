#include "base/io.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/util.h"

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(IO_MESSAGE_FDS_MAX * sizeof(int))];
};

bool io_wait(int fd, short events, deadline_t deadline)
{
    struct pollfd watched = {.fd = fd, .events = events};
    for (;;) {
        int left_ms = deadline_left_ms(deadline);
        int ready = poll(&watched, 1, left_ms);
        if (ready > 0)
            return true;
        if (ready < 0 && errno != EINTR)
            return false;
        if (left_ms == 0) {
            errno = ETIMEDOUT;
            return false;
        }
    }
}

static bool may_try_again(int fd, short events, deadline_t deadline)
{
    return errno == EINTR || (errno == EAGAIN && io_wait(fd, events, deadline));
}

bool io_receive_all(int fd, void *data, size_t length, deadline_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = recv(fd, (char *)data + done, length - done, MSG_DONTWAIT);
        if (count == 0) {
            errno = ECONNRESET;
            return false;
        }
        if (count > 0)
            done += (size_t)count;
        else if (!may_try_again(fd, POLLIN, deadline))
            return false;
    }
    return true;
}

bool io_send_all(int fd, const void *data, size_t length, deadline_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t count =
            send(fd, (const char *)data + done, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            done += (size_t)count;
        else if (!may_try_again(fd, POLLOUT, deadline))
            return false;
    }
    return true;
}

bool io_read_at(int fd, void *data, size_t length, uint64_t offset)
{
    size_t done = 0;
    while (done < length) {
        ssize_t count = pread(fd, (char *)data + done, length - done, (off_t)(offset + done));
        if (count == 0)
            break;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    memset((char *)data + done, 0, length - done);
    return true;
}

bool io_write_at(int fd, const void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t count =
            pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done));
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool io_size(int fd, uint64_t *size)
{
    /* st_size is 0 for a block device, while seeking works on both. */
    off_t end = lseek(fd, 0, SEEK_END);
    *size = end < 0 ? 0 : (uint64_t)end;
    return end >= 0;
}

bool io_send_message(int socket, const void *data, size_t length, const int *fds, size_t fd_count,
                     deadline_t deadline)
{
    union fd_space space = {.bytes = {0}};
    struct iovec part = {.iov_base = (void *)data, .iov_len = length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count > IO_MESSAGE_FDS_MAX) {
        errno = EMSGSIZE;
        return false;
    }
    if (fd_count > 0) {
        size_t bytes = fd_count * sizeof(int);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        space.header.cmsg_len = CMSG_LEN(bytes);
        memcpy(space.bytes + CMSG_LEN(0), fds, bytes);
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(bytes);
    }
    while (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0) {
        if (!may_try_again(socket, POLLOUT, deadline))
            return false;
    }
    return true;
}

ssize_t io_receive_message(int socket, void *data, size_t capacity, int *fds, size_t *fd_count)
{
    union fd_space space;
    struct iovec part = {.iov_base = data, .iov_len = capacity};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count) {
        /* The kernel closes whatever does not fit in exactly this much. */
        message.msg_control = &space;
        message.msg_controllen = CMSG_LEN(MIN(*fd_count, IO_MESSAGE_FDS_MAX) * sizeof(int));
        *fd_count = 0;
    }
    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *header = length >= 0 && fd_count ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS) {
        *fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, space.bytes + CMSG_LEN(0), *fd_count * sizeof(int));
    }
    return length;
}
