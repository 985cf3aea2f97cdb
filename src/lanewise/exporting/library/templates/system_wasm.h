/* WebAssembly, with no C library, files or threads.
 *
 * Each instance of a model has a memory of its own, which goes away as a whole, so nothing is
 * freed. What is never handed out twice is still zero. */

#define memcpy __builtin_memcpy
#define memcmp compare_bytes

enum { PAGE = 1 << 16 };
extern char __heap_base;

static void *calloc(size_t count, size_t bytes) {
    static uint64_t top;
    uint64_t start = top ? top : (uintptr_t)&__heap_base, end = (start + bytes + 15) & -16;
    int64_t pages = (end + PAGE - 1) / PAGE - __builtin_wasm_memory_size(0);
    if (end > MEMORY_LIMIT || (pages > 0 && __builtin_wasm_memory_grow(0, pages) == SIZE_MAX))
        return NULL;
    top = end;
    return POINTER(start);
}

static void free(void *block) {}

static int compare_bytes(const void *a, const void *b, size_t count) {
    const unsigned char *x = a, *y = b;
    while (count && *x == *y) x++, y++, count--;
    return count ? *x - *y : 0;
}

static void *allocate(uint64_t bytes);
/* For the loader, which puts the weights, the arrays and the workspace into this memory. */
__attribute__((export_name("allocate"))) void *allocate_for_loader(size_t bytes) {
    return allocate(bytes);
}

static const char *map_file(const char *path, struct mapping *file) { return "there are no files"; }
static void unmap_file(struct mapping file) {}
static void shed_pages(struct mapping file) {}

enum { HAS_HUGE_PAGES = false };
static void prefer_huge_pages(void *start, size_t bytes) {}

typedef char semaphore;
static bool open_semaphore(semaphore *s) { return false; }
static void close_semaphore(semaphore *s) {}
static void post_semaphore(semaphore *s) {}
static void await_semaphore(semaphore *s) {}

struct thread { char nothing; };
static bool start_thread(struct thread *thread, void *(*body)(void *), void *from) { return false; }
static void join_thread(struct thread *thread) {}
static void yield_thread(void) {}
