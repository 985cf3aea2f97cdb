/* Linux and macOS. */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* NULL, or else why it could not. */
static const char *map_file(const char *path, struct mapping *file) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return strerror(errno);
    const char *cause = NULL;
    if (fstat(descriptor, &status) || !S_ISREG(status.st_mode)) {
        cause = "it is not a file";
    } else if (status.st_size) {
        void *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED) cause = strerror(errno);
        else *file = (struct mapping){data, status.st_size};
    }
    close(descriptor);
    return cause;
}

static void unmap_file(struct mapping file) { munmap((void *)file.data, file.bytes); }

/* Takes the pages out of this process until they are read again. */
static void shed_pages(struct mapping file) {
    madvise((void *)file.data, file.bytes, MADV_DONTNEED);
}

#ifdef MADV_HUGEPAGE
enum { HAS_HUGE_PAGES = true };
static void prefer_huge_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }
#else
enum { HAS_HUGE_PAGES = false };
static void prefer_huge_pages(void *start, size_t bytes) {}
#endif

#ifdef __APPLE__
#include <dispatch/dispatch.h>
typedef dispatch_semaphore_t semaphore;
static bool open_semaphore(semaphore *s) { return (*s = dispatch_semaphore_create(0)); }
static void close_semaphore(semaphore *s) { dispatch_release(*s); }
static void post_semaphore(semaphore *s) { dispatch_semaphore_signal(*s); }
static void await_semaphore(semaphore *s) { dispatch_semaphore_wait(*s, DISPATCH_TIME_FOREVER); }
#else
#include <semaphore.h>
typedef sem_t semaphore;
static bool open_semaphore(semaphore *s) { return !sem_init(s, 0, 0); }
static void close_semaphore(semaphore *s) { sem_destroy(s); }
static void post_semaphore(semaphore *s) { sem_post(s); }
static void await_semaphore(semaphore *s) { while (sem_wait(s) && errno == EINTR) {} }
#endif

struct thread { pthread_t handle; pid_t process; };

/* The program's signals stay with its own threads. */
static bool start_thread(struct thread *thread, void *(*body)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread->handle, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    thread->process = getpid();
    return started;
}

/* The child of a fork has none of its parent's threads. */
static void join_thread(struct thread *thread) {
    if (thread->process == getpid()) pthread_join(thread->handle, NULL);
}

static void yield_thread(void) { sched_yield(); }
