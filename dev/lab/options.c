/* The command line of `thaw lab`. */
#include <ctype.h>
#include <getopt.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dev/lab/caller.h"
#include "thaw.h"

#define MIN_MEMORY (256ULL << 20)
#define MAX_MEMORY (128ULL << 30)
#define MAX_CPUS 8

static const char usage[] =
    "Usage: thaw lab [OPTIONS] -- CMD...\n"
    "\n"
    "Runs CMD on an emulated machine that has a real /dev/kvm, with your files, directory,\n"
    "environment and stdio. It is slow, and meant for development: it is no security boundary.\n"
    "\n"
    "Options:\n"
    "  --memory SIZE    the machine's memory, from 256M to 128G (default: 4G)\n"
    "  --user USER      run as this user, by name or number, in group kvm\n"
    "  --forward PORT   lead this TCP port on the host's loopback to the lab's; may be repeated\n"
    "  --network        add a network card; without one, nothing leaves the lab\n"
    "  --arch ARCH      amd64 or arm64 (default: " LAB_OWN_ARCH ")\n"
    "  --kernel SERIES  6.1 for the stock kernel of Debian 12, or 6.12\n"
    "  --clock CLOCK    wall, or instructions to count a nanosecond for each (default: wall)\n"
    "  --cpus N         emulated CPUs, from 1 to 8 (default: 1)\n"
    "\n"
    "Examples:\n"
    "  thaw lab -- thaw doctor\n"
    "  thaw lab --kernel 6.1 --clock instructions -- thaw bench true/warm\n"
    "  thaw lab --forward 8000 -- python3 -m http.server 8000\n";

static bool read_number(const char *text, unsigned long max, unsigned long *number)
{
    char *end;
    *number = strtoul(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *number <= max;
}

static int set_memory(struct lab_options *options, const char *text)
{
    thaw_error error;
    if (thaw_parse_size(text, &options->memory_bytes, &error) != 0)
        return lab_fail("--memory: %s", error.message);
    if (options->memory_bytes < MIN_MEMORY || options->memory_bytes > MAX_MEMORY)
        return lab_fail("--memory: %s is not between 256M and 128G", text);
    return 0;
}

static int set_user(struct lab_options *options, const char *text)
{
    unsigned long uid;
    if (!read_number(text, UINT32_MAX - 1, &uid)) {
        const struct passwd *account = getpwnam(text);
        if (!account)
            return lab_fail("--user: there is no user '%s'", text);
        uid = account->pw_uid;
    }
    options->switch_user = true;
    options->user = uid;
    return 0;
}

static int add_forward(struct lab_options *options, const char *text)
{
    unsigned long port;
    if (!read_number(text, UINT16_MAX, &port) || port == 0)
        return lab_fail("--forward: '%s' is not a port from 1 to 65535", text);
    if (options->forward_count == LAB_MAX_FORWARDS)
        return lab_fail("--forward: at most %d ports", LAB_MAX_FORWARDS);
    options->forwards[options->forward_count++] = port;
    return 0;
}

static int set_arch(struct lab_options *options, const char *text)
{
    if (!strcmp(text, "amd64") || !strcmp(text, "x86_64") || !strcmp(text, "x86-64"))
        options->arch = "amd64";
    else if (!strcmp(text, "arm64") || !strcmp(text, "aarch64"))
        options->arch = "arm64";
    else
        return lab_fail("--arch: '%s' is neither amd64 nor arm64", text);
    return 0;
}

static int set_kernel(struct lab_options *options, const char *text)
{
    if (strcmp(text, "6.1") != 0 && strcmp(text, "6.12") != 0)
        return lab_fail("--kernel: '%s' is neither 6.1 nor 6.12", text);
    options->kernel = text;
    return 0;
}

const char *lab_clock_name(enum lab_clock clock)
{
    return clock == LAB_CLOCK_INSTRUCTIONS ? "instructions" : "wall";
}

bool lab_clock_from_name(const char *name, enum lab_clock *clock)
{
    bool counts = strcasecmp(name, lab_clock_name(LAB_CLOCK_INSTRUCTIONS)) == 0;
    *clock = counts ? LAB_CLOCK_INSTRUCTIONS : LAB_CLOCK_WALL;
    return strcasecmp(name, lab_clock_name(*clock)) == 0;
}

static int set_clock(struct lab_options *options, const char *text)
{
    if (!lab_clock_from_name(text, &options->clock))
        return lab_fail("--clock: '%s' is neither wall nor instructions", text);
    return 0;
}

static int set_cpus(struct lab_options *options, const char *text)
{
    unsigned long count;
    if (!read_number(text, MAX_CPUS, &count) || count == 0)
        return lab_fail("--cpus: '%s' is not a number from 1 to %d", text, MAX_CPUS);
    options->cpus = count;
    return 0;
}

static int apply_option(struct lab_options *options, int letter, const char *word)
{
    switch (letter) {
    case 'm':
        return set_memory(options, optarg);
    case 'u':
        return set_user(options, optarg);
    case 'f':
        return add_forward(options, optarg);
    case 'a':
        return set_arch(options, optarg);
    case 'k':
        return set_kernel(options, optarg);
    case 't':
        return set_clock(options, optarg);
    case 'c':
        return set_cpus(options, optarg);
    case 'n':
        options->network = true;
        return 0;
    case ':':
        return lab_fail("%s needs a value", word);
    default:
        return lab_fail("unknown option '%s'; try 'thaw lab --help'", word);
    }
}

int lab_main(int argc, char **argv)
{
    static const struct option known[] = {
        {"memory", required_argument, NULL, 'm'},  {"user", required_argument, NULL, 'u'},
        {"forward", required_argument, NULL, 'f'}, {"arch", required_argument, NULL, 'a'},
        {"kernel", required_argument, NULL, 'k'},  {"clock", required_argument, NULL, 't'},
        {"cpus", required_argument, NULL, 'c'},    {"network", no_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},          {0},
    };
    struct lab_options options = {0};
    optind = 1;
    for (;;) {
        const char *word = argv[optind];
        int letter = getopt_long(argc, argv, "+:h", known, NULL);
        if (letter == -1)
            break;
        if (letter == 'h')
            return fputs(usage, stdout) < 0 ? LAB_FAILED : 0;
        if (apply_option(&options, letter, word) != 0)
            return LAB_FAILED;
    }
    if (optind == argc)
        return lab_fail("no command was given; try 'thaw lab --help'");
    return lab_run(&options, argv + optind);
}
