/* Binding an instance to the shapes of its inputs, and the memory that those take. */

/* Puts every shape back to what the model declares. */
static void forget_sizes(model_instance *self) {
    self->workspace->is_bound = false;
    for (int at = 0; at < PORT_COUNT; at++) {
        const model_tensor *declared = &PORTS[at].declared;
        int64_t *sizes = &self->cells[PORTS[at].shape_cell];
        for (int axis = 0; axis < declared->shape.rank; axis++)
            sizes[axis] = declared->shape.sizes[axis];
        self->tensors[at] = *declared;
        self->tensors[at].shape.sizes = sizes;
    }
}

static model_status check_shape(model_instance *self, const model_shape *given,
                                const model_tensor *input) {
    const model_shape *declared = &input->shape;
    if (given->rank != declared->rank)
        return fail(self, MODEL_BAD_ARGUMENT, "input '%s' has %d axes, but the model takes %S",
                    input->name, given->rank, declared);
    if (given->rank && !given->sizes)
        return fail(self, MODEL_BAD_ARGUMENT, "the sizes of input '%s' are NULL", input->name);
    for (int axis = 0; axis < given->rank; axis++) {
        int64_t size = given->sizes[axis], wanted = declared->sizes[axis];
        if (size < 0 || (wanted >= 0 && size != wanted))
            return fail(self, MODEL_BAD_ARGUMENT, "input '%s' has shape %S, but the model takes %S",
                        input->name, given, declared);
    }
    return MODEL_OK;
}

static void use_memory(model_instance *self, void *memory, size_t bytes) {
    self->bases[MEMORY_BASE] = WORD(memory);
    self->workspace->capacity = bytes < MEMORY_LIMIT ? bytes : MEMORY_LIMIT;
}

static bool grow_memory(model_instance *self) {
    int64_t bytes = self->workspace->memory_bytes, before = self->workspace->capacity;
    if (self->has_callers_memory || bytes <= before) return true;
    if (before) bytes += bytes / 4;  /* A decoder's sizes grow with every run. */
    release(self->own_memory);
    self->own_memory = allocate(bytes);
    use_memory(self, self->own_memory, self->own_memory ? bytes : 0);
    return self->own_memory;
}

/* For the inputs' shapes that the tables hold. */
static model_status bind_sizes(model_instance *self) {
    BINDER(WORD(self->workspace));
    model_status status = MODEL_OK;
    if (!self->workspace->is_bound) {
        status = fail(self, MODEL_BAD_ARGUMENT,
                      "these sizes don't go together in this model, or are too large:");
        for (int at = 0; at < MODEL_INPUTS; at++) {
            add_text(&self->message, " ");
            add_shape(&self->message, &self->tensors[at].shape);
        }
    } else if (!grow_memory(self)) {
        status = fail(self, MODEL_NO_MEMORY, "%z bytes of memory are needed, and can't be had",
                      (size_t)self->workspace->memory_bytes);
    }
    if (status) forget_sizes(self);
    for (int at = 0; !status && at < PORT_COUNT; at++) {
        model_tensor *tensor = &self->tensors[at];
        tensor->bytes = PORTS[at].item_bytes;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            tensor->bytes *= tensor->shape.sizes[axis];
    }
    return status;
}
