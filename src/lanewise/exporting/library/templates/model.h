/* Made by lanewise export. A neural network, compiled: link with lib@name@, ship @name@.weights.
 *
@summary@
 *
 * Arrays are dense and row-major. An instance serves one thread at a time, and a program may have
 * any number of them. */

#ifndef MODEL_LANEWISE_H
#define MODEL_LANEWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MODEL_INPUTS = @inputs@, MODEL_OUTPUTS = @outputs@ };

typedef enum {
    MODEL_OK,
    MODEL_BAD_ARGUMENT,    /* a wrong shape, size or option */
    MODEL_BAD_DATA,        /* an index out of range, or a loop that does not end */
    MODEL_BAD_WEIGHTS,     /* the file is missing or damaged, or is another export's */
    MODEL_UNSUPPORTED_CPU, /* none of the library's targets runs here */
    MODEL_NO_MEMORY
} model_status;

typedef enum {
    MODEL_BOOL, MODEL_INT8, MODEL_UINT8, MODEL_INT16, MODEL_UINT16, MODEL_INT32, MODEL_UINT32,
    MODEL_INT64, MODEL_UINT64, MODEL_FLOAT16, MODEL_FLOAT32, MODEL_FLOAT64, MODEL_COMPLEX64,
    MODEL_COMPLEX128
} model_type;

typedef struct { int rank; const int64_t *sizes; } model_shape;

/* An input or output. Until model_resize has succeeded, an open size is -1 and `bytes` is 0. */
typedef struct {
    const char *name; /* UTF-8, and terminated */
    size_t name_bytes;
    model_shape shape;
    size_t bytes;
    model_type type;
    float scale;      /* An integer stands for (integer - zero_point) * scale, unless this is 0. */
    int32_t zero_point;
} model_tensor;

/* All zeros are the defaults. */
typedef struct {
    int threads;           /* the caller's among them; by default 1 */
    const char *target;    /* such as "avx2"; by default the fastest that this CPU runs */
    const void *weights;   /* the file's bytes in place of a path, best aligned to 64; not copied */
    size_t weights_bytes;
    bool caller_workspace; /* allocate none, and wait for model_set_workspace */
} model_options;

typedef struct { const void *data; size_t bytes; } model_source;
typedef struct { void *data; size_t bytes; } model_destination;
typedef struct model_instance model_instance;

/* Maps and checks the weights, and starts the threads. `options` may be NULL. Destroy the instance
 * even if this fails: until then it holds the message. */
model_status model_create(model_instance **, const char *path, const model_options *options);
void model_destroy(model_instance *);

/* Why the last call failed. */
const char *model_message(const model_instance *);
/* The target in use. */
const char *model_target(const model_instance *);

/* NULL past the last. The record stays at its address, and follows model_resize. */
const model_tensor *model_input(const model_instance *, int index);
const model_tensor *model_output(const model_instance *, int index);

/* Sets the shape of every input, and so of every output. Only a model with open sizes needs it. */
model_status model_resize(model_instance *, const model_shape inputs[]);

/* Runs once, and allocates nothing. An input has exactly its tensor's bytes. An output has at least
 * its tensor's, and overlaps no other array. */
model_status model_run(model_instance *, const model_source inputs[],
                       const model_destination outputs[]);

/* Puts what the model keeps between runs back to its first values. */
model_status model_reset(model_instance *);

/* The memory of a run's inner tensors, at the present sizes. Yours must be aligned to 64. Nothing
 * in it outlasts a run, so models that take turns may share it. */
size_t model_workspace_bytes(const model_instance *);
model_status model_set_workspace(model_instance *, void *memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
