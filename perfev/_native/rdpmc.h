/* Reading a hardware counter of the calling thread without a system call. */
#pragma once
#include "uapi.h"

/* Fills raw, enabled and running. Returns 0 if the kernel does not allow it just now. */
int pe_rdpmc(const volatile struct pe_control_page *page, uint64_t cell[3]);
