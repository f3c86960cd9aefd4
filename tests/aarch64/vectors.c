/*
 * Runs in a guest. Holds a pattern in every vector register until SIGUSR1, and then says whether it
 * is still there. It makes no system call meanwhile, as that would shorten the SVE registers.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum {
    VECTORS = 32,
    PREDICATES = 16,
    NEON_BYTES = 16,
    LONGEST_BYTES = 256
};

#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define THIRTY_TWO SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define EACH(numbers, instruction) ".irp n," numbers "\n" instruction "\n.endr\n"
#define WAIT "1: ldr w9, [%[told]]\ncbz w9, 1b\n"

struct registers {
    unsigned char vectors[VECTORS * LONGEST_BYTES];
    unsigned char predicates[PREDICATES * LONGEST_BYTES / 8];
};

static struct registers before, after;
static volatile sig_atomic_t told;

static void on_signal(int signal)
{
    told = signal;
}

/* Neither returns to code that needs its vector registers. */
static void hold_neon(void)
{
    __asm__ volatile(EACH(THIRTY_TWO, "ldr q\\n, [%[in], #16 * \\n]")
                         WAIT EACH(THIRTY_TWO, "str q\\n, [%[out], #16 * \\n]")
                     :
                     : [in] "r"(before.vectors), [out] "r"(after.vectors), [told] "r"(&told)
                     : "x9", "memory");
}

static void hold_sve(void)
{
    /* clang-format off */
    __asm__ volatile(".arch_extension sve\n"
                     EACH(THIRTY_TWO, "ldr z\\n, [%[in], #\\n, mul vl]")
                     EACH(SIXTEEN, "ldr p\\n, [%[masks_in], #\\n, mul vl]")
                     WAIT
                     EACH(THIRTY_TWO, "str z\\n, [%[out], #\\n, mul vl]")
                     EACH(SIXTEEN, "str p\\n, [%[masks_out], #\\n, mul vl]")
                     :
                     : [in] "r"(before.vectors), [masks_in] "r"(before.predicates),
                       [out] "r"(after.vectors), [masks_out] "r"(after.predicates),
                       [told] "r"(&told)
                     : "x9", "memory");
    /* clang-format on */
}

int main(int argc, char **argv)
{
    /* The last vCPU is the least likely to run anything else. */
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    int last = CPU_COUNT(&cpus) - 1;
    CPU_ZERO(&cpus);
    CPU_SET(last, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);

    int sve = argc > 1 && strcmp(argv[1], "widest") == 0 ? prctl(PR_SVE_GET_VL) : -1;
    size_t width = sve < 0 ? NEON_BYTES : sve & PR_SVE_VL_LEN_MASK;
    for (size_t i = 0; i < VECTORS * width; i++)
        before.vectors[i] = (unsigned char)random();
    for (size_t i = 0; sve >= 0 && i < PREDICATES * width / 8; i++)
        before.predicates[i] = (unsigned char)random();
    signal(SIGUSR1, on_signal);
    printf("holding %s\n", sve < 0 ? "neon" : "sve");
    fflush(stdout);
    if (sve < 0)
        hold_neon();
    else
        hold_sve();
    puts(memcmp(&before, &after, sizeof before) == 0 ? "intact" : "changed");
    return 0;
}
