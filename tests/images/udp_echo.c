/* Sends back each datagram that comes to its port. */
#include <netinet/in.h>

enum {
    PORT = 53,
    DATAGRAM_MAX = 512
};

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    struct sockaddr *place = (struct sockaddr *)&address;
    int server = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(server, place, sizeof address) < 0)
        return 1;
    char data[DATAGRAM_MAX];
    socklen_t size = sizeof address;
    for (ssize_t length; (length = recvfrom(server, data, sizeof data, 0, place, &size)) >= 0;)
        sendto(server, data, (size_t)length, 0, place, size);
    return 1;
}
