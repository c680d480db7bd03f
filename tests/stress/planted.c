/* Races on request, to show that ThreadSanitizer would see one. The linker's --wrap sends the extension's calls here. */
#include <pthread.h>
#include <stdlib.h>

#include "decode.h"

static int skips_locks, shares_a_counter;
static volatile int decodings;

__attribute__((constructor)) static void choose(void) {
    skips_locks = getenv("PLANT_NO_LOCKS") != NULL;
    shares_a_counter = getenv("PLANT_SHARED_COUNTER") != NULL;
}

__typeof__(pthread_mutex_lock) __real_pthread_mutex_lock, __real_pthread_mutex_unlock;
__typeof__(pe_decode) __real_pe_decode;

int __wrap_pthread_mutex_lock(pthread_mutex_t *lock) { return skips_locks ? 0 : __real_pthread_mutex_lock(lock); }
int __wrap_pthread_mutex_unlock(pthread_mutex_t *lock) { return skips_locks ? 0 : __real_pthread_mutex_unlock(lock); }

int __wrap_pe_decode(const struct pe_decoder *decoder, const struct pe_places *places, const struct pe_columns *columns) {
    /* Each side of the work counts, since the GIL puts in order any two calls that do not overlap. */
    if (shares_a_counter) decodings++;
    int result = __real_pe_decode(decoder, places, columns);
    if (shares_a_counter) decodings++;
    return result;
}
