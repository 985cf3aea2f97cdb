/* The host that the walker and the pool run in, and the threads of one instance. */

struct worker { struct thread thread; semaphore signal; struct seat *seat; bool is_ending; };
struct team { struct pool *pool; struct seat *seats; struct worker *workers; struct host host; };

/* A C program has no lock to leave, and nothing interrupts a run. */
static int64_t on_leave(void) { return 1; }
static int64_t on_enter(int64_t token) { return 0; }
static int32_t on_poll(void) { return 0; }

static int32_t on_park(int64_t signal, int64_t waits) {
    struct worker *worker = POINTER(signal);
    await_semaphore(&worker->signal);
    return !__atomic_load_n(&worker->is_ending, __ATOMIC_ACQUIRE);
}

static int64_t on_wake(int64_t signal) {
    post_semaphore(&((struct worker *)POINTER(signal))->signal);
    return 0;
}

static int64_t on_give_way(void) {
    yield_thread();
    return 0;
}

static void *work(void *worker) {
    WORKER(WORD(((struct worker *)worker)->seat));
    return NULL;
}

/* The workers start here and not in the first run, which is to allocate nothing. If the system
 * refuses one, the others do its share. */
static bool start_team(struct team *team, int threads) {
    team->host = (struct host){
        .leave = WORD(on_leave), .enter = WORD(on_enter), .poll = WORD(on_poll),
        .park = WORD(on_park), .wake = WORD(on_wake), .give_way = WORD(on_give_way),
    };
    team->pool = allocate(sizeof *team->pool);
    team->seats = allocate(threads * sizeof *team->seats);
    team->workers = allocate(threads * sizeof *team->workers);
    if (!team->pool || !team->seats || !team->workers) return false;
    *team->pool = (struct pool){
        .threads = threads, .seats = WORD(team->seats), .started = 1, .host = WORD(&team->host),
    };
    for (int at = 1; at < threads; at++) {
        struct worker *worker = &team->workers[at];
        struct seat *seat = &team->seats[at];
        *seat = (struct seat){.signal = WORD(worker), .pool = WORD(team->pool), .thread = at};
        if (!open_semaphore(&worker->signal)) continue;
        worker->seat = seat;
        if (start_thread(&worker->thread, work, worker)) continue;
        worker->seat = NULL;
        close_semaphore(&worker->signal);
    }
    return true;
}

static void end_team(struct team *team) {
    int64_t threads = team->pool ? team->pool->threads : 0;
    for (int at = 1; at < threads; at++) {
        struct worker *worker = &team->workers[at];
        if (!worker->seat) continue;
        __atomic_store_n(&worker->is_ending, true, __ATOMIC_RELEASE);
        post_semaphore(&worker->signal);
        join_thread(&worker->thread);
        close_semaphore(&worker->signal);
    }
    release(team->pool);
    release(team->seats);
    release(team->workers);
}
