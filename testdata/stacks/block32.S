/* A 32-bit x86 program that reads a byte of standard input and exits. */
	.globl _start
_start:
	mov $3, %eax
	xor %ebx, %ebx
	mov %esp, %ecx
	mov $1, %edx
	int $0x80
	mov $1, %eax
	int $0x80
