// Python's operators, and the subscripts of Jinja's sandbox.
#pragma once

#include "text/jinja/value.h"

typedef enum Operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR,
    OPERATION_MODULO,
    OPERATION_POWER,
    OPERATION_JOIN, // ~
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
    OPERATION_LESS,
    OPERATION_AT_MOST,
    OPERATION_GREATER,
    OPERATION_AT_LEAST,
    OPERATION_IN,
    OPERATION_NOT_IN,
} Operation;

Value value_operate(Work *work, Operation operation, Value left, Value right);

// `owner.name` prefers a method to an item, and `owner[key]` an item to a method. What is missing is
// undefined, but an undefined owner is a failure.
Value value_attribute(Work *work, Value owner, String name);
Value value_item(Work *work, Value owner, Value key);

// Each bound is an integer or none.
Value value_slice(Work *work, Value owner, Value start, Value stop, Value step);
