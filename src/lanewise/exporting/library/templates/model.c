/* The C interface. It checks its arguments, fills in a workspace, and calls the binder and the
 * walker, which are those of lanewise's own runtime. */

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include "model.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))
/* Compiled code takes every address as a 64-bit word, whatever the size of a pointer. */
#define WORD(pointer) ((int64_t)(uintptr_t)(pointer))
#define POINTER(word) ((void *)(uintptr_t)(word))

#define INTERNAL __attribute__((visibility("hidden")))

/* A part of the weights file. */
struct part { size_t start, bytes; };

/* An input, a state or an output, in that order. */
struct port {
    model_tensor declared;
    size_t item_bytes;
    /* Where the tables have its shape. */
    size_t shape_cell;
    /* A state's first value, or the only one that an input may have. */
    struct part value;
};

typedef int64_t kernel(int64_t, int64_t, int64_t, int64_t, int64_t);
struct failure { int64_t step; const char *message; };

/* The model's program for one target. Its lists end in zeros. */
struct plan {
    const char *target;
    const char *const *features;
    kernel *const *kernels;
    const struct failure *failures;
    struct part constants, tables, formulas;
};

#include "plans.h"

#include "system.h"

#include "cpu.h"
#include "message.h"
#include "threads.h"

enum { FIRST_OUTPUT = MODEL_INPUTS + STATES, PORT_COUNT = FIRST_OUTPUT + MODEL_OUTPUTS };

struct model_instance {
    /* What creating it gave. Every later call on one that failed gives the same. */
    model_status status;
    struct message message;
    const struct plan *plan;
    const char *weights;
    struct mapping mapped;
    struct team team;
    /* The tables begin with the workspace's record, which the bases follow. */
    union { struct workspace *workspace; int64_t *cells; };
    int64_t *bases, *kernels;
    void *own_memory;
    bool has_callers_memory;
    model_tensor tensors[PORT_COUNT];
};

static model_status fail(model_instance *self, model_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    self->message.length = 0;
    add_formatted(&self->message, format, values);
    va_end(values);
    return status;
}

static model_status status_of(const model_instance *self) {
    return self ? self->status : MODEL_BAD_ARGUMENT;
}

#include "opening.h"
#include "sizes.h"

static model_status set_up(model_instance *self, const char *path, const model_options *options) {
    int threads = options->threads ? options->threads : 1;
    if (threads < 1 || threads > MOST_THREADS)
        return fail(self, MODEL_BAD_ARGUMENT, "threads is %d, but must be from 1 to %d", threads,
                    MOST_THREADS);
    model_status status;
    if ((status = choose_plan(self, options->target))) return status;
    if ((status = open_weights(self, path, options))) return status;
    if (!start_team(&self->team, threads) || !link_plan(self))
        return fail(self, MODEL_NO_MEMORY, "there is too little memory for the model");
    self->has_callers_memory = options->caller_workspace;
    forget_sizes(self);
    model_reset(self);
    if (HAS_OPEN_SIZES) return MODEL_OK;
    return bind_sizes(self);
}

model_status model_create(model_instance **made, const char *path, const model_options *options) {
    if (!made) return MODEL_BAD_ARGUMENT;
    model_instance *self = *made = allocate(sizeof *self);
    if (!self) return MODEL_NO_MEMORY;
    return self->status = set_up(self, path, options ? options : &(model_options){0});
}

void model_destroy(model_instance *self) {
    if (!self) return;
    end_team(&self->team);
    for (int at = MODEL_INPUTS; self->bases && at < FIRST_OUTPUT; at++)
        release(POINTER(self->bases[FIRST_PORT_BASE + at]));
    if (self->mapped.data) unmap_file(self->mapped);
    release(self->cells);
    release(self->kernels);
    release(self->own_memory);
    release(self);
}

const char *model_message(const model_instance *self) {
    return self ? self->message.text : "the instance is NULL, or there was no memory for it";
}

const char *model_target(const model_instance *self) {
    return status_of(self) ? NULL : self->plan->target;
}

const model_tensor *model_input(const model_instance *self, int index) {
    return status_of(self) || index < 0 || index >= MODEL_INPUTS ? NULL : &self->tensors[index];
}

const model_tensor *model_output(const model_instance *self, int index) {
    if (status_of(self) || index < 0 || index >= MODEL_OUTPUTS) return NULL;
    return &self->tensors[FIRST_OUTPUT + index];
}

model_status model_resize(model_instance *self, const model_shape inputs[]) {
    if (status_of(self)) return status_of(self);
    if (!inputs && MODEL_INPUTS) return fail(self, MODEL_BAD_ARGUMENT, "the shapes are NULL");
    model_status status;
    for (int at = 0; at < MODEL_INPUTS; at++)
        if ((status = check_shape(self, &inputs[at], &PORTS[at].declared))) return status;
    bool is_bound = self->workspace->is_bound;
    for (int at = 0; at < MODEL_INPUTS; at++) {
        int64_t *sizes = &self->cells[PORTS[at].shape_cell];
        for (int axis = 0; axis < inputs[at].rank; axis++) {
            is_bound &= sizes[axis] == inputs[at].sizes[axis];
            sizes[axis] = inputs[at].sizes[axis];
        }
    }
    return is_bound ? MODEL_OK : bind_sizes(self);
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    uintptr_t x = (uintptr_t)a, y = (uintptr_t)b;
    return a_bytes && b_bytes && x < y + b_bytes && y < x + a_bytes;
}

/* Checks the caller's array for a port, and makes it that port's base. */
static model_status attach(model_instance *self, int port, const void *data, size_t bytes) {
    const model_tensor *tensor = &self->tensors[port];
    bool is_output = port >= FIRST_OUTPUT;
    const char *kind = is_output ? "output" : "input", *name = tensor->name;
    if (is_output ? bytes < tensor->bytes : bytes != tensor->bytes)
        return fail(self, MODEL_BAD_ARGUMENT, "%s '%s' has %z bytes, but its shape %S takes %z",
                    kind, name, bytes, &tensor->shape, tensor->bytes);
    if (tensor->bytes && !data)
        return fail(self, MODEL_BAD_ARGUMENT, "%s '%s' is NULL", kind, name);
    if (overlap(data, tensor->bytes, POINTER(self->bases[MEMORY_BASE]),
                self->workspace->memory_bytes))
        return fail(self, MODEL_BAD_ARGUMENT, "%s '%s' overlaps the workspace", kind, name);
    int64_t *bases = self->bases + FIRST_PORT_BASE;
    for (int other = 0; is_output && other < port; other++)
        if (overlap(data, tensor->bytes, POINTER(bases[other]), self->tensors[other].bytes))
            return fail(self, MODEL_BAD_ARGUMENT, "output '%s' overlaps '%s'", name,
                        self->tensors[other].name);
    struct part only = PORTS[port].value;
    if (only.bytes && memcmp(data, self->weights + only.start, only.bytes))
        return fail(self, MODEL_BAD_ARGUMENT,
                    "input '%s' has another value than the one that was exported", name);
    bases[port] = WORD(data);
    return MODEL_OK;
}

model_status model_run(model_instance *self, const model_source inputs[],
                       const model_destination outputs[]) {
    if (status_of(self)) return status_of(self);
    const struct workspace *workspace = self->workspace;
    if ((!inputs && MODEL_INPUTS) || !outputs)
        return fail(self, MODEL_BAD_ARGUMENT, "the inputs or the outputs are NULL");
    if (!workspace->is_bound)
        return fail(self, MODEL_BAD_ARGUMENT, "the sizes are open: resize the inputs first");
    if (workspace->memory_bytes > workspace->capacity)
        return fail(self, MODEL_NO_MEMORY, "the workspace has %z bytes, but these sizes take %z",
                    (size_t)workspace->capacity, (size_t)workspace->memory_bytes);
    model_status status;
    for (int at = 0; at < MODEL_INPUTS; at++)
        if ((status = attach(self, at, inputs[at].data, inputs[at].bytes))) return status;
    for (int at = 0; at < MODEL_OUTPUTS; at++)
        if ((status = attach(self, FIRST_OUTPUT + at, outputs[at].data, outputs[at].bytes)))
            return status;

    int64_t outcome = WALKER(WORD(workspace), WORD(&self->team.host));
    if (outcome == ALL_STEPS_RAN) return MODEL_OK;
    const struct failure *failure = self->plan->failures;
    while (failure->message && failure->step != outcome) failure++;
    return fail(self, MODEL_BAD_DATA, "%s", failure->message ? failure->message : "a step failed");
}

model_status model_reset(model_instance *self) {
    if (status_of(self)) return status_of(self);
    for (int at = MODEL_INPUTS; at < FIRST_OUTPUT; at++) {
        struct part first = PORTS[at].value;
        memcpy(POINTER(self->bases[FIRST_PORT_BASE + at]), self->weights + first.start, first.bytes);
    }
    return MODEL_OK;
}

size_t model_workspace_bytes(const model_instance *self) {
    return status_of(self) || !self->workspace->is_bound ? 0 : self->workspace->memory_bytes;
}

model_status model_set_workspace(model_instance *self, void *memory, size_t bytes) {
    if (status_of(self)) return status_of(self);
    if ((bytes && !memory) || (uintptr_t)memory % ALIGNMENT)
        return fail(self, MODEL_BAD_ARGUMENT, "the workspace is NULL, or is not aligned to %d",
                    ALIGNMENT);
    release(self->own_memory);
    self->own_memory = NULL;
    self->has_callers_memory = true;
    use_memory(self, memory, bytes);
    return MODEL_OK;
}
