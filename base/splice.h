/* Joins two stream sockets. */
#ifndef BASE_SPLICE_H
#define BASE_SPLICE_H

/*
 * Passes bytes and the end of the stream each way, until both have ended, either socket fails, or
 * `stop` is readable. That may be -1.
 */
void splice_sockets(int first, int second, int stop);

#endif
