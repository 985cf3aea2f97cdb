/* Runs an exported model: `run WEIGHTS THREADS RUNS TARGET`, where the target may be "best".
 *
 * The file "inputs" holds each input's rank and sizes as int64, and then each one's bytes. The
 * file "outputs" gets the same for the results of the last run. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static model_instance *net;

static void check(model_status status) {
    if (status == MODEL_OK) return;
    printf("status %d: %s", status, model_message(net));
    model_destroy(net);
    exit(0);
}

static void *read_new(FILE *file, size_t bytes) {
    void *data = malloc(bytes);
    if (fread(data, 1, bytes, file) != bytes) exit(2);
    return data;
}

int main(int count, char **arguments) {
    model_options options = {atoi(arguments[2]), strcmp(arguments[4], "best") ? arguments[4] : 0};
    check(model_create(&net, arguments[1], &options));

    FILE *file = fopen("inputs", "rb");
    static model_shape shapes[MODEL_INPUTS];
    static model_source inputs[MODEL_INPUTS];
    static model_destination outputs[MODEL_OUTPUTS];
    for (int at = 0; at < MODEL_INPUTS; at++) {
        int64_t *rank = read_new(file, 8);
        shapes[at] = (model_shape){*rank, read_new(file, 8 * *rank)};
        free(rank);
    }
    check(model_resize(net, shapes));
    for (int at = 0; at < MODEL_INPUTS; at++) {
        size_t bytes = model_input(net, at)->bytes;
        inputs[at] = (model_source){read_new(file, bytes), bytes};
    }
    fclose(file);
    for (int at = 0; at < MODEL_OUTPUTS; at++) {
        size_t bytes = model_output(net, at)->bytes;
        outputs[at] = (model_destination){malloc(bytes), bytes};
    }
    for (int run = atoi(arguments[3]); run > 0; run--) check(model_run(net, inputs, outputs));

    file = fopen("outputs", "wb");
    for (int at = 0; at < MODEL_OUTPUTS; at++) {
        model_shape shape = model_output(net, at)->shape;
        fwrite(&(int64_t){shape.rank}, 8, 1, file);
        fwrite(shape.sizes, 8, shape.rank, file);
    }
    for (int at = 0; at < MODEL_OUTPUTS; at++) {
        fwrite(outputs[at].data, 1, outputs[at].bytes, file);
        free(outputs[at].data);
    }
    fclose(file);
    for (int at = 0; at < MODEL_INPUTS; at++) {
        free((void *)shapes[at].sizes);
        free((void *)inputs[at].data);
    }
    printf("%s", model_target(net));
    model_destroy(net);
    return 0;
}
