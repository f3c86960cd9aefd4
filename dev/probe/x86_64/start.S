/* Ring 0: enters ring 3, and halts and prints for it. Interrupts are taken during that halt alone. */

#define KERNEL_CODE 0x08
#define USER_DATA 0x1b
#define USER_CODE 0x23
#define TASK_SEGMENT 0x28
#define USER_FLAGS 0x2 /* interrupts off */
#define OUT_INSTRUCTION 0xee
#define TASK_SIZE 104

#define INVALID_OPCODE 6
#define PROTECTION_FAULT 13
#define DEVICE_VECTOR 32
#define TIMER_VECTOR 33
#define INTERRUPT_GATE 0x8e00

#define MSR_APIC_BASE 0x1b
#define MSR_TSC_DEADLINE 0x6e0
#define MSR_APIC_EOI 0x80b
#define MSR_APIC_SPURIOUS 0x80f
#define MSR_APIC_TIMER 0x832
#define X2APIC_ON_BOOT_CPU 0xfee00d00
#define APIC_ENABLED 0x1ff
#define DEADLINE_MODE 0x40000

/* Accessed and dirty already, so that the tables never change. */
#define TABLE_FLAGS 0x27
#define HUGE_PAGE_FLAGS 0xe7
#define MAPPED_GIB 8

.macro write_msr number, value
    mov $\number, %ecx
    mov $\value, %eax
    xor %edx, %edx
    wrmsr
.endm

/* Stores a 32-bit address in two halves, as descriptors want it. */
.macro split_address address, low, high
    mov $\address, %eax
    mov %ax, \low
    shr $16, %eax
    mov %al, \high
.endm

.macro set_gate vector, handler
    split_address \handler, idt+16*\vector, idt+16*\vector+6
    movl $(INTERRUPT_GATE << 16 | KERNEL_CODE), idt+16*\vector+2
.endm

    .text
    .globl start
start:
    mov $kernel_stack_top, %rsp
    mov $top_table, %rax
    mov %rax, %cr3
    split_address task, gdt+TASK_SEGMENT+2, gdt+TASK_SEGMENT+4
    set_gate INVALID_OPCODE, on_crash
    set_gate PROTECTION_FAULT, on_request
    set_gate DEVICE_VECTOR, on_device
    set_gate TIMER_VECTOR, on_timer
    lgdt gdt_pointer
    lidt idt_pointer
    mov $TASK_SEGMENT, %ax
    ltr %ax
    write_msr MSR_APIC_BASE, X2APIC_ON_BOOT_CPU
    write_msr MSR_APIC_SPURIOUS, APIC_ENABLED
    write_msr MSR_APIC_TIMER, (DEADLINE_MODE | TIMER_VECTOR)
    push $USER_DATA
    push $user_stack_top - 8
    push $USER_FLAGS
    push $USER_CODE
    push $probe_main
    iretq

/* Ring 3 asks for a halt or a port write by trying one. The handlers spoil rax, rcx and rdx. */
    .globl halt_until
halt_until:
    hlt
    ret

on_request:
    add $8, %rsp /* the error code */
    mov (%rsp), %rcx
    incq (%rsp)
    cmpb $OUT_INSTRUCTION, (%rcx)
    jne halt
    out %al, %dx
    iretq
halt:
    test %rdi, %rdi
    jz 1f
    mov $MSR_TSC_DEADLINE, %ecx
    mov %edi, %eax
    mov %rdi, %rdx
    shr $32, %rdx
    wrmsr
1:  sti
    hlt
    cli
    iretq

/* With no handler left, a fault becomes a triple fault. */
on_crash:
    lidt empty_idt_pointer
    ud2

on_timer:
    incq machine_ticks
on_device:
    write_msr MSR_APIC_EOI, 0
    iretq

    .data
gdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
    .quad 0x0000890000000000 | (TASK_SIZE - 1), 0
gdt_pointer:
    .word gdt_pointer - gdt - 1
    .quad gdt
idt_pointer:
    .word 16 * (TIMER_VECTOR + 1) - 1
    .quad idt
empty_idt_pointer:
    .word 0
    .quad 0
    .balign 16
task:
    .long 0
    .quad kernel_stack_top
    .fill TASK_SIZE - 12
    .balign 16
idt:
    .fill 16 * (TIMER_VECTOR + 1)
    .fill 512
kernel_stack_top:
    .fill 2048
user_stack_top:

    .section .page_tables, "aw"
    .balign 4096
top_table:
    .quad gib_table + TABLE_FLAGS
    .balign 4096
gib_table:
    .rept MAPPED_GIB
    .quad page_tables + (. - gib_table) * 512 + TABLE_FLAGS
    .endr
    .balign 4096
page_tables:
    .rept MAPPED_GIB * 512
    .quad (. - page_tables) / 8 * 0x200000 + HUGE_PAGE_FLAGS
    .endr

    .section .note.GNU-stack, ""
