/* All that the library asks of an operating system: mapped files, threads and semaphores. */

struct mapping { const char *data; size_t bytes; };

#if defined(__wasm__)
#include "system_wasm.h"
#elif defined(_WIN32)
#include "system_windows.h"
#else
#include "system_posix.h"
#endif

enum { LINE_PAIR = 128, HUGE_PAGE = 2 << 20 };

/* Zeros that start on a cache line, and many of them on a huge page where the system gives one. */
static void *allocate(uint64_t bytes) {
    size_t alignment = HAS_HUGE_PAGES && bytes >= HUGE_PAGE / 8 ? HUGE_PAGE : LINE_PAIR;
    if (bytes > SIZE_MAX / 2) return NULL;
    size_t rounded = (bytes + alignment - 1) & -alignment;
    char *block = calloc(1, rounded + alignment);
    if (!block) return NULL;
    char *start = block + alignment - (uintptr_t)block % alignment;
    ((void **)start)[-1] = block;
    if (alignment == HUGE_PAGE) prefer_huge_pages(start, rounded);
    return start;
}

static void release(void *start) {
    if (start) free(((void **)start)[-1]);
}
