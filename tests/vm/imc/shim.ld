/* QEMU copies the file to this address, and the firmware runs it there as it is. So even zeros are in the file. */
ENTRY(_start)
PHDRS { all PT_LOAD FILEHDR PHDRS; }
SECTIONS {
    . = 0x20000000;
    shim_start = .;
    . += SIZEOF_HEADERS;
    .text : { *(.text*) } :all
    .data : { *(.rodata* .data* .bss*) }
    .got : ALIGN(256) { *(.got .toc) }
    . = ALIGN(0x10000);
    shim_end = .;
    .kernel : { *(.kernel) }
    /DISCARD/ : { *(.eh_frame .note*) }
}
