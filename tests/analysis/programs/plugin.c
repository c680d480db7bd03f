/* Built with -DWORK=name. */
#include "spin.h"

KEPT static void WORK(void) { SPIN(); }
void run(void) { WORK(); }
