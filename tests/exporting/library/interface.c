/* Holds two libraries in one program to what their headers promise.
 *
 * `table` gives rows of [[0, 1], [2, 3], [4, 5]], doubled, for any number of indices, and `add`
 * adds its input to a state. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "add.h"
#include "table.h"

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define REFUSED(call, status, words) EXPECT((call) == (status) && strstr(table_message(net), words))

static table_instance *net;
static int64_t indices[4] = {2, 0, 1, 2};
static float rows[8];

#ifdef COUNTS_ALLOCATIONS
static size_t allocations;
void *__real_calloc(size_t, size_t);
void *__wrap_calloc(size_t count, size_t bytes) {
    allocations++;
    return __real_calloc(count, bytes);
}
#else
static const size_t allocations = 0;
#endif

static table_status resize(int64_t count) { return table_resize(net, &(table_shape){1, &count}); }

static table_status run(size_t given, size_t room) {
    return table_run(net, &(table_source){indices, given}, &(table_destination){rows, room});
}

static void test_creating(void) {
    EXPECT(table_create(NULL, "table.weights", NULL) == TABLE_BAD_ARGUMENT);
    REFUSED(table_create(&net, "add.weights", NULL), TABLE_BAD_WEIGHTS, "another export");
    REFUSED(resize(1), TABLE_BAD_WEIGHTS, "another export");
    EXPECT(!table_input(net, 0) && !table_target(net) && !table_workspace_bytes(net));
    table_destroy(net);
    REFUSED(table_create(&net, NULL, NULL), TABLE_BAD_ARGUMENT, "path");
    table_destroy(net);
    REFUSED(table_create(&net, "table.weights", &(table_options){.threads = -1}),
            TABLE_BAD_ARGUMENT, "threads is -1");
    table_destroy(net);
    table_destroy(NULL);
    EXPECT(table_reset(NULL) == TABLE_BAD_ARGUMENT && *table_message(NULL));
}

static void test_sizes(void) {
    EXPECT(!table_create(&net, "table.weights", &(table_options){.threads = 3}));
    const table_tensor *input = table_input(net, 0), *output = table_output(net, 0);
    EXPECT(!strcmp(input->name, "at") && input->type == TABLE_INT64 && !table_input(net, 1));
    EXPECT(output->type == TABLE_FLOAT32 && output->shape.sizes[0] == -1 && !output->bytes);
    REFUSED(run(16, 16), TABLE_BAD_ARGUMENT, "resize the inputs");
    REFUSED(resize(-1), TABLE_BAD_ARGUMENT, "shape (-1)");
    REFUSED(table_resize(net, &(table_shape){2, indices}), TABLE_BAD_ARGUMENT, "2 axes");
    REFUSED(resize(INT64_MAX), TABLE_BAD_ARGUMENT, "too large");
    EXPECT(input->shape.sizes[0] == -1);

    EXPECT(!resize(2) && output->shape.sizes[0] == 2 && output->bytes == 16);
    REFUSED(run(8, 16), TABLE_BAD_ARGUMENT, "input 'at' has 8 bytes");
    REFUSED(run(16, 15), TABLE_BAD_ARGUMENT, "output 'rows' has 15 bytes");
    table_source source = {indices, 16};
    REFUSED(table_run(net, &source, &(table_destination){indices, 16}), TABLE_BAD_ARGUMENT, "overl");
    REFUSED(table_run(net, &source, &(table_destination){NULL, 16}), TABLE_BAD_ARGUMENT, "NULL");
    EXPECT(!run(16, sizeof rows) && !memcmp(rows, (float[]){8, 10, 0, 2, 0}, 20));
    indices[1] = 3;
    REFUSED(run(16, 16), TABLE_BAD_DATA, "Gather");
    indices[1] = 0;
    EXPECT(!resize(4));
    size_t before = allocations;
    EXPECT(!run(32, 32) && rows[7] == 10 && !resize(0) && !run(0, 0) && !resize(3) && !run(24, 24));
    EXPECT(allocations == before);
    table_destroy(net);
}

static void test_the_callers_memory(void) {
    static char weights[1 << 16];
    FILE *file = fopen("table.weights", "rb");
    size_t length = fread(weights, 1, sizeof weights, file);
    fclose(file);
    table_options options = {.weights = weights, .weights_bytes = length, .caller_workspace = true};
    EXPECT(!table_create(&net, NULL, &options) && !resize(4));
    REFUSED(run(32, 32), TABLE_NO_MEMORY, "the workspace has 0 bytes");
    size_t bytes = table_workspace_bytes(net);
    char *memory = aligned_alloc(64, bytes);
    REFUSED(table_set_workspace(net, memory + 1, bytes - 1), TABLE_BAD_ARGUMENT, "aligned");
    EXPECT(!table_set_workspace(net, memory, bytes) && !run(32, 32) && rows[7] == 10);
    EXPECT(!resize(1000) && table_workspace_bytes(net) > bytes);
    REFUSED(run(8000, 8000), TABLE_NO_MEMORY, "the workspace has");
    table_destroy(net);
    free(memory);
}

static float step(add_instance *adder, float x) {
    float total;
    EXPECT(!add_run(adder, &(add_source){&x, 4}, &(add_destination){&total, 4}));
    return total;
}

static void test_states(void) {
    add_instance *a, *b;
    EXPECT(!add_create(&a, "add.weights", NULL) && !add_create(&b, "add.weights", NULL));
    EXPECT(step(a, 1) == 1 && step(a, 2) == 3 && step(b, 5) == 5);
    EXPECT(!add_reset(a) && step(a, 1) == 1 && step(b, 1) == 6);
    add_destroy(a);
    add_destroy(b);
}

int main(void) {
    test_creating();
    test_sizes();
    test_the_callers_memory();
    test_states();
    return 0;
}
