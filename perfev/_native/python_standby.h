/* Switching off the ordinary events while their twins do all the work.
 *
 * An event that takes interrupts would otherwise take them twice, and a second counter too. Its copies can only be
 * switched all at once, so they are off only while every process has twins. The kernel switches a new process's copy on
 * when that calls exec. One that only forks goes unsampled until its FORK record is seen. */
#pragma once
#include <stddef.h>

struct pe_standby;
/* The descriptors are those of the groups' leaders, and must stay open until the unwinder has stopped. */
struct pe_standby *pe_standby_new(const int *fds, size_t n_fds);
void pe_standby_free(struct pe_standby *standby);
/* It comes after the Sampler has enabled the events, and before it disables them. */
void pe_standby_set_sampling(struct pe_standby *standby, int is_sampling);
