/* The only program in the tests' images. It is linked statically, and also against musl. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum {
    PORT = 8080,
    OPEN_DIRECTORIES = 16,
    GROUPS_MAX = 32,
    BUFFER_SIZE = 65536
};

static void require(long result, const char *what)
{
    if (result < 0) {
        perror(what);
        exit(1);
    }
}

static unsigned long long hash_content(const char *path)
{
    static unsigned char buffer[BUFFER_SIZE];
    unsigned long long hash = 0;
    int fd = open(path, O_RDONLY);
    require(fd, path);
    for (ssize_t count; (count = read(fd, buffer, sizeof buffer)) > 0;) {
        for (ssize_t i = 0; i < count; i++)
            hash = hash * 1099511628211ULL + buffer[i] + 1;
    }
    close(fd);
    return hash;
}

static void print_attributes(const char *path)
{
    static char names[BUFFER_SIZE];
    static unsigned char value[BUFFER_SIZE];
    ssize_t length = llistxattr(path, names, sizeof names);
    require(length, path);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = lgetxattr(path, name, value, sizeof value);
        require(size, name);
        printf("\t%s=", name);
        for (ssize_t i = 0; i < size; i++)
            printf("%02x", value[i]);
    }
}

static int print_entry(const char *path, const struct stat *is, int kind, struct FTW *place)
{
    (void)kind;
    (void)place;
    char target[PATH_MAX] = "";
    printf("%s\tmode=%o\towner=%u:%u", path + 1, is->st_mode, is->st_uid, is->st_gid);
    if (!S_ISDIR(is->st_mode))
        printf("\tlinks=%lu\tsize=%lld\ttime=%lld.%ld\tdevice=%llx", (unsigned long)is->st_nlink,
               (long long)is->st_size, (long long)is->st_mtim.tv_sec, is->st_mtim.tv_nsec,
               (unsigned long long)is->st_rdev);
    if (S_ISREG(is->st_mode))
        printf("\tcontent=%llx", hash_content(path));
    if (readlink(path, target, sizeof target - 1) > 0)
        printf("\ttarget=%s", target);
    print_attributes(path);
    putchar('\n');
    return 0;
}

static void print_identity(void)
{
    char text[PATH_MAX];
    gid_t groups[GROUPS_MAX];
    printf("uid=%u\ngid=%u\neuid=%u\ngroups=", getuid(), getgid(), geteuid());
    for (int i = 0, count = getgroups(GROUPS_MAX, groups); i < count; i++)
        printf("%u,", groups[i]);
    printf("\ncwd=%s\n", getcwd(text, sizeof text));
    for (char **pair = environ; *pair; pair++)
        puts(*pair);
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(text, sizeof text, status)) {
        if (strncmp(text, "CapEff:\t", strlen("CapEff:\t")) == 0)
            printf("capabilities=%s", text + strlen("CapEff:\t"));
    }
    if (status)
        fclose(status);
}

static struct sockaddr_in server_address(void)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/* Slow to start, so that a template that did not wait is found out. It counts its callers. */
static void serve(void)
{
    struct sockaddr_in address = server_address();
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    puts("warming up");
    fflush(stdout);
    sleep(1);
    require(bind(listener, (struct sockaddr *)&address, sizeof address), "bind");
    require(listen(listener, 1), "listen");
    for (int count = 1;; count++) {
        int client = accept(listener, NULL, NULL);
        require(client, "accept");
        dprintf(client, "call %d to user %u\n", count, getuid());
        close(client);
    }
}

static void fetch(void)
{
    char text[PATH_MAX] = "";
    struct sockaddr_in address = server_address();
    int server = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(server, (struct sockaddr *)&address, sizeof address), "connect");
    require(read(server, text, sizeof text - 1), "read");
    fputs(text, stdout);
}

int main(int argc, char **argv)
{
    const char *verb = argc > 1 ? argv[1] : "";
    if (strcmp(verb, "tree") == 0 && argc > 2) {
        require(chdir(argv[2]), argv[2]);
        require(nftw(".", print_entry, OPEN_DIRECTORIES, FTW_PHYS | FTW_MOUNT), "tree");
    } else if (strcmp(verb, "whoami") == 0) {
        print_identity();
    } else if (strcmp(verb, "serve") == 0) {
        serve();
    } else if (strcmp(verb, "fetch") == 0) {
        fetch();
    } else if (strcmp(verb, "pause") == 0) {
        pause();
    } else {
        fprintf(stderr, "no such verb: %s\n", verb);
        return 3;
    }
    return 0;
}
