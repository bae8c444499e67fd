// From source to pipeline. Nothing is compiled here: the source must be the text that kernels.cpp was built
// from.
#include <string.h>

#include "base/file.h"
#include "metal/double.h"
#include "metal/kernels.h"

// Zeroed, these are Metal's defaults: the newest language and fast maths.
typedef struct Options {
    Instance instance;
    unsigned long language;
    bool is_safe;
    bool is_precise;
} Options;

METHOD(set_language) {
    ((Options *)self)->language = va_arg(arguments, unsigned long);
    return 0;
}

METHOD(set_math_mode) {
    ((Options *)self)->is_safe = va_arg(arguments, long) == 0;
    return 0;
}

METHOD(set_math_functions) {
    ((Options *)self)->is_precise = va_arg(arguments, long) == 1;
    return 0;
}

const Class OPTIONS_CLASS = {"MTLCompileOptions", sizeof(Options),
                             METHODS({"+new", create_instance}, {"setLanguageVersion:", set_language},
                                     {"setMathMode:", set_math_mode},
                                     {"setMathFloatingPointFunctions:", set_math_functions}),
                             NULL};

// Constants, a function or a pipeline.
typedef struct Function {
    Instance instance;
    const CompiledKernel *kernel;
    int constants[FUNCTION_CONSTANTS];
    unsigned given; // a bit for each
} Function;

METHOD(set_constant) {
    Function *function = (Function *)self;
    const int *value = va_arg(arguments, const int *);
    unsigned long type = va_arg(arguments, unsigned long);
    unsigned long index = va_arg(arguments, unsigned long);
    REQUIRE(type == 29 && index < FUNCTION_CONSTANTS, "there is no constant %lu of type %lu", index, type);
    function->constants[index] = *value;
    function->given |= 1U << index;
    return 0;
}

const Class CONSTANTS_CLASS = {
    "MTLFunctionConstantValues", sizeof(Function),
    METHODS({"+new", create_instance}, {"setConstantValue:type:atIndex:", set_constant}), NULL};

static const Class FUNCTION_CLASS = {"MTLFunction", sizeof(Function), NULL, NULL};

static uintptr_t copy_as(const Class *class, const Function *source, const CompiledKernel *kernel) {
    Function *copy = instance_create(class);
    copy->kernel = kernel;
    memcpy(copy->constants, source->constants, sizeof copy->constants);
    return (uintptr_t)copy;
}

METHOD(new_function) {
    const CompiledKernel *kernel = kernel_find(next_text(arguments));
    const Function *constants = next_instance(arguments, &CONSTANTS_CLASS);
    REQUIRE(constants->given == (1U << FUNCTION_CONSTANTS) - 1, "a function constant has no value");
    return kernel != NULL ? copy_as(&FUNCTION_CLASS, constants, kernel)
                          : fail_with(arguments, "Function was not found in the library");
}

static const Class LIBRARY_CLASS = {"MTLLibrary", sizeof(Instance),
                                    METHODS({"newFunctionWithName:constantValues:error:", new_function}),
                                    NULL};

PUBLIC_METHOD(new_library) {
    const char *source = next_text(arguments);
    const Options *options = next_instance(arguments, &OPTIONS_CLASS);
    Buffer compiled = {0};
    Error error;
    REQUIRE(file_read(METAL_SOURCE_PATH, &compiled, &error), "%s", error.message);
    REQUIRE(strcmp(buffer_text(&compiled), source) == 0, "the source is not the one that was checked");
    buffer_free(&compiled);
    REQUIRE(options->language == 196610 && options->is_safe && options->is_precise,
            "the kernels were checked as version 3.2 without fast maths");
    if (has_fault("compile", NULL)) {
        return fail_with(arguments,
                         "rows.inc:3:1: warning: unused function\nrows.inc:9:5: error: no such thing\n");
    }
    return (uintptr_t)instance_create(&LIBRARY_CLASS);
}

static size_t most_threads(const Instance *pipeline) {
    const CompiledKernel *kernel = ((const Function *)pipeline)->kernel;
    return has_fault("threads", kernel->name) ? 64 : kernel->most_threads;
}

METHOD(most_threads_of) {
    return most_threads(self);
}

METHOD(execution_width) {
    return 32;
}

const Class PIPELINE_CLASS = {
    "MTLComputePipelineState", sizeof(Function),
    METHODS({"maxTotalThreadsPerThreadgroup", most_threads_of}, {"threadExecutionWidth", execution_width}),
    NULL};

PUBLIC_METHOD(new_pipeline) {
    const Function *function = next_instance(arguments, &FUNCTION_CLASS);
    if (has_fault("pipeline", function->kernel->name)) {
        return fail_with(arguments, "Compute function exceeds available temporary registers");
    }
    return copy_as(&PIPELINE_CLASS, function, function->kernel);
}

size_t pipeline_describe(const Instance *pipeline, Dispatch *dispatch) {
    const Function *function = (const Function *)pipeline;
    dispatch->function = function->kernel;
    memcpy(dispatch->constants, function->constants, sizeof dispatch->constants);
    return most_threads(pipeline);
}
