/* Windows. Paths are UTF-8. */

#define WIN32_LEAN_AND_MEAN
#include <stdlib.h>
#include <string.h>
#include <windows.h>

/* NULL, or else why it could not. */
static const char *map_file(const char *path, struct mapping *file) {
    wchar_t wide[4096];
    if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 4096)) return "its path is too long";
    DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
    HANDLE handle = CreateFileW(wide, GENERIC_READ, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE) {
        DWORD error = GetLastError();
        bool is_missing = error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND;
        return is_missing ? "No such file or directory" : "it can't be opened";
    }
    const char *cause = NULL;
    LARGE_INTEGER size;
    if (GetFileSizeEx(handle, &size) && size.QuadPart) {
        HANDLE pages = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL);
        void *data = pages ? MapViewOfFile(pages, FILE_MAP_READ, 0, 0, 0) : NULL;
        if (data) *file = (struct mapping){data, size.QuadPart};
        else cause = "it can't be mapped";
        if (pages) CloseHandle(pages);
    }
    CloseHandle(handle);
    return cause;
}

static void unmap_file(struct mapping file) { UnmapViewOfFile(file.data); }
static void shed_pages(struct mapping file) {}

enum { HAS_HUGE_PAGES = false };
static void prefer_huge_pages(void *start, size_t bytes) {}

typedef HANDLE semaphore;
static bool open_semaphore(semaphore *s) { return (*s = CreateEventW(NULL, FALSE, FALSE, NULL)); }
static void close_semaphore(semaphore *s) { CloseHandle(*s); }
static void post_semaphore(semaphore *s) { SetEvent(*s); }
static void await_semaphore(semaphore *s) { WaitForSingleObject(*s, INFINITE); }

struct thread { HANDLE handle; void *(*body)(void *); void *argument; };

static DWORD WINAPI thread_main(void *address) {
    struct thread *thread = address;
    thread->body(thread->argument);
    return 0;
}

static bool start_thread(struct thread *thread, void *(*body)(void *), void *argument) {
    thread->body = body;
    thread->argument = argument;
    return (thread->handle = CreateThread(NULL, 0, thread_main, thread, 0, NULL));
}

static void join_thread(struct thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

static void yield_thread(void) { SwitchToThread(); }
