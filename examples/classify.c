/* Names what a picture shows, with an exported 8-bit classifier such as MobileNetV2.
 *
 *   lanewise export mobilenet_v2_int8.tflite -o net
 *   cc examples/classify.c -Inet net/libmodel.a -pthread -o classify
 *   ./classify net/model.weights imagenet_labels.txt cat.bmp
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static void stop(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

static int32_t number_at(const uint8_t *header, int offset) {
    int32_t number;
    memcpy(&number, header + offset, sizeof number);
    return number;
}

/* Samples a 24-bit BMP file on a grid of RGB pixels. Its rows are BGR, and usually bottom up. */
static void read_picture(const char *path, uint8_t *pixels, int64_t rows, int64_t columns) {
    uint8_t header[34];
    FILE *file = fopen(path, "rb");
    if (!file || !fread(header, sizeof header, 1, file)) stop(path, "it can't be read");
    int64_t start = number_at(header, 10), width = number_at(header, 18);
    int64_t height = llabs(number_at(header, 22)), row_bytes = (3 * width + 3) / 4 * 4;
    if (memcmp(header, "BM", 2) || header[28] != 24 || header[30] || width < 1 || width > 65535)
        stop(path, "it is not a plain 24-bit BMP file");
    uint8_t *row = malloc(row_bytes);
    for (int64_t y = 0; y < rows; y++) {
        int64_t down = (2 * y + 1) * height / (2 * rows);
        int64_t line = number_at(header, 22) < 0 ? down : height - 1 - down;
        if (fseek(file, start + line * row_bytes, SEEK_SET) || !fread(row, row_bytes, 1, file))
            stop(path, "it is cut short");
        for (int64_t x = 0; x < columns; x++)
            for (int colour = 0; colour < 3; colour++)
                *pixels++ = row[(2 * x + 1) * width / (2 * columns) * 3 + 2 - colour];
    }
    free(row);
    fclose(file);
}

static void print_label(const char *path, size_t index) {
    char line[256];
    FILE *file = fopen(path, "r");
    for (size_t at = 0; at <= index; at++)
        if (!file || !fgets(line, sizeof line, file)) stop(path, "it lacks that label");
    fputs(line, stdout);
    fclose(file);
}

int main(int count, char **arguments) {
    if (count != 4) stop("usage", "classify WEIGHTS LABELS PICTURE.bmp");
    model_instance *net;
    if (model_create(&net, arguments[1], NULL)) stop("create", model_message(net));

    const model_tensor *input = model_input(net, 0), *output = model_output(net, 0);
    const int64_t *sizes = input->shape.sizes;
    if (input->type != MODEL_UINT8 || output->type != MODEL_UINT8 || input->shape.rank != 4 ||
        sizes[0] != 1 || sizes[3] != 3)
        stop("the model", "it must take one RGB picture of uint8, and give scores of uint8");
    uint8_t *pixels = malloc(input->bytes), *scores = malloc(output->bytes);
    read_picture(arguments[3], pixels, sizes[1], sizes[2]);

    model_source source = {pixels, input->bytes};
    model_destination destination = {scores, output->bytes};
    if (model_run(net, &source, &destination)) stop("run", model_message(net));

    size_t best = 0;
    for (size_t at = 1; at < output->bytes; at++)
        if (scores[at] > scores[best]) best = at;
    printf("%.2f ", (scores[best] - output->zero_point) * output->scale);
    print_label(arguments[2], best);

    free(pixels);
    free(scores);
    model_destroy(net);
    return 0;
}
