/* A message, built without the C library's printf, which WebAssembly lacks. */

#include <stdarg.h>

struct message { char text[1024]; size_t length; };

static void add_character(struct message *to, char character) {
    if (to->length + 1 < sizeof to->text) to->text[to->length++] = character;
    to->text[to->length] = 0;
}

/* A name from a model must not steer the terminal that shows it. */
static void add_text(struct message *to, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_c1 = at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0;
        add_character(to, is_c1 || *at < ' ' || *at == 0x7F ? '?' : *at);
        at += is_c1;
    }
}

static void add_digits(struct message *to, uint64_t number) {
    if (number >= 10) add_digits(to, number / 10);
    add_character(to, '0' + number % 10);
}

static void add_number(struct message *to, int64_t number) {
    if (number < 0) add_character(to, '-');
    add_digits(to, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

static void add_shape(struct message *to, const model_shape *shape) {
    add_character(to, '(');
    for (int axis = 0; axis < shape->rank; axis++) {
        add_text(to, axis ? ", " : "");
        add_number(to, shape->sizes[axis]);
    }
    add_character(to, ')');
}

/* %s is text, %d an int, %z a size_t, and %S points to a shape. */
static void add_formatted(struct message *to, const char *format, va_list values) {
    for (; *format; format++) {
        switch (*format == '%' ? *++format : 0) {
        case 's': add_text(to, va_arg(values, const char *)); break;
        case 'd': add_number(to, va_arg(values, int)); break;
        case 'z': add_digits(to, va_arg(values, size_t)); break;
        case 'S': add_shape(to, va_arg(values, const model_shape *)); break;
        default: add_character(to, *format);
        }
    }
}
