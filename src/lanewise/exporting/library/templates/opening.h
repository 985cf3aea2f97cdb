/* Creating an instance: the plan for this CPU, its weights, and its tables. */

static const char *missing_feature(const struct plan *plan, const struct cpu *cpu) {
    const char *const *feature = plan->features;
    while (*feature && has_feature(cpu, *feature)) feature++;
    return *feature;
}

/* "avx2" also names "avx2-avxvnni", which is avx2 without that feature. */
static bool is_named(const struct plan *plan, const char *wanted) {
    const char *name = plan->target;
    while (*wanted && *wanted == *name) wanted++, name++;
    return !*wanted && (!*name || *name == '-');
}

static model_status choose_plan(model_instance *self, const char *wanted) {
    struct cpu cpu = this_cpu();
    const struct plan *last = NULL;
    for (const struct plan *plan = PLANS; plan < PLANS + COUNT(PLANS); plan++) {
        if (wanted && !is_named(plan, wanted)) continue;
        self->plan = last = plan;
        if (!missing_feature(plan, &cpu)) return MODEL_OK;
    }
    if (!last)
        return fail(self, MODEL_BAD_ARGUMENT, "the library has no target '%s': it has %s", wanted,
                    TARGETS);
    return fail(self, MODEL_UNSUPPORTED_CPU, "this CPU lacks %s, which target %s needs",
                missing_feature(last, &cpu), last->target);
}

/* Fletcher's two sums, as weights.py computes them. */
static bool has_checksum(const char *weights) {
    uint64_t sum = 0, sum_of_sums = 0, word;
    for (size_t at = sizeof HEADER; at < WEIGHTS_BYTES; at += sizeof word) {
        __builtin_memcpy(&word, weights + at, sizeof word);
        sum += word ^ word >> 32;
        sum_of_sums += sum;
    }
    return sum == CHECKSUM[0] && sum_of_sums == CHECKSUM[1];
}

/* The file holds offsets too, so a damaged one could do worse than give wrong numbers. */
static const char *fault_of(const char *weights, size_t bytes) {
    if (bytes < sizeof HEADER || memcmp(weights, HEADER, MARK_BYTES))
        return "it is not a weights file, or is damaged";
    if (memcmp(weights, HEADER, sizeof HEADER)) return "it belongs to another export";
    if (bytes < WEIGHTS_BYTES) return "it is cut short";
    return bytes > WEIGHTS_BYTES || !has_checksum(weights) ? "it is damaged" : NULL;
}

static model_status open_weights(model_instance *self, const char *path,
                                 const model_options *options) {
    if (!path == !options->weights)
        return fail(self, MODEL_BAD_ARGUMENT, "give either the weights' path or their bytes");
    const char *fault = path ? map_file(path, &self->mapped) : NULL;
    self->weights = path ? self->mapped.data : options->weights;
    if (!fault) fault = fault_of(self->weights, path ? self->mapped.bytes : options->weights_bytes);
    if (fault)
        return fail(self, MODEL_BAD_WEIGHTS, "%s can't be used: %s",
                    path ? path : "the weights file", fault);
    if (path && COUNT(PLANS) > 1) shed_pages(self->mapped);  /* Most are for other CPUs. */
    return MODEL_OK;
}

/* Copies the plan's tables, and fills in their addresses. False without the memory for it. */
static bool link_plan(model_instance *self) {
    const struct plan *plan = self->plan;
    int count = 0;
    while (plan->kernels[count]) count++;
    self->cells = allocate(plan->tables.bytes);
    self->kernels = allocate(count * sizeof *self->kernels);
    if (!self->cells || !self->kernels) return false;
    memcpy(self->cells, self->weights + plan->tables.start, plan->tables.bytes);
    for (int at = 0; at < count; at++) self->kernels[at] = WORD(plan->kernels[at]);

    struct workspace *workspace = self->workspace;
    workspace->formulas = WORD(self->weights + plan->formulas.start);
    workspace->threads = self->team.pool->threads;
    workspace->pool = WORD(self->team.pool);
    workspace->tensor_limit = TENSOR_LIMIT;
    workspace->memory_limit = MEMORY_LIMIT;
    self->bases = (int64_t *)(workspace + 1);
    self->bases[KERNELS_BASE] = WORD(self->kernels);
    self->bases[CONSTANTS_BASE] = WORD(self->weights + plan->constants.start);
    for (int at = MODEL_INPUTS; at < FIRST_OUTPUT; at++)
        if (!(self->bases[FIRST_PORT_BASE + at] = WORD(allocate(PORTS[at].value.bytes))))
            return false;
    return true;
}
