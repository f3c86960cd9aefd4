/* Turns the MMU on. The probe stays at EL1, as no arm64 KVM has to emulate that. */

#define PSCI_SYSTEM_RESET 0x84000009

/* Attribute 0 is device memory, and 1 is cached. A block is 1 GiB, and accessed already. */
#define MEMORY_ATTRIBUTES 0xff00
#define DEVICE_BLOCK 0x0060000000000401
#define RAM_BLOCK 0x705
#define FIRST_RAM_GIB 2
#define MAPPED_GIB 8
/* 36-bit addresses, 4 KiB pages, cached tables, and no upper half. */
#define TRANSLATION_CONTROL 0x18080351c
#define MMU_AND_CACHES_ON 0x30d01805

#define VECTORS 16

.macro write_register name, value
    ldr x0, =\value
    msr \name, x0
.endm

    .text
    .globl start
start:
    ldr x0, =stack_top
    mov sp, x0
    write_register vbar_el1, vectors
    write_register mair_el1, MEMORY_ATTRIBUTES
    write_register tcr_el1, TRANSLATION_CONTROL
    write_register ttbr0_el1, blocks
    isb
    write_register sctlr_el1, MMU_AND_CACHES_ON
    isb
    b probe_main

    .globl machine_crash
machine_crash:
    ldr x0, =PSCI_SYSTEM_RESET
    hvc #0

/* The compiler calls this to clear a struct. */
    .globl memset
memset:
    cbz x2, 1f
    sub x2, x2, #1
    strb w1, [x0, x2]
    b memset
1:  ret

/* Interrupts stay masked, so any exception is a crash. */
    .balign 2048
vectors:
    .rept VECTORS
    b machine_crash
    .balign 128
    .endr

    .data
    .balign 4096
blocks:
    .quad DEVICE_BLOCK, 0
    .set gib, FIRST_RAM_GIB
    .rept MAPPED_GIB
    .quad (gib << 30) + RAM_BLOCK
    .set gib, gib + 1
    .endr
    .balign 4096
    .fill 4096
stack_top:

    .section .note.GNU-stack, ""
