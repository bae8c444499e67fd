#include "text/jinja/operators.h"

#include <math.h>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

static Value operate_on_floats(Operation operation, double left, double right) {
    double remainder = fmod(left, right);
    remainder += remainder != 0 && (remainder < 0) != (right < 0) ? right : 0;
    switch (operation) {
    case OPERATION_ADD:
        return value_float(left + right);
    case OPERATION_SUBTRACT:
        return value_float(left - right);
    case OPERATION_MULTIPLY:
        return value_float(left * right);
    case OPERATION_DIVIDE:
        return value_float(left / right);
    case OPERATION_FLOOR:
        return value_float(copysign(round((left - remainder) / right), left / right));
    case OPERATION_MODULO:
        return value_float(copysign(remainder, right));
    default:
        return value_float(pow(left, right));
    }
}

// These two return true on overflow, as the compiler's builtins do.
static bool raise_to(int64_t base, int64_t exponent, int64_t *result) {
    *result = 1;
    for (; exponent > 0; exponent /= 2) {
        if ((exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return true;
        }
    }
    return false;
}

static bool operate_on_integers(Operation operation, int64_t left, int64_t right, int64_t *result) {
    switch (operation) {
    case OPERATION_ADD:
        return __builtin_add_overflow(left, right, result);
    case OPERATION_SUBTRACT:
        return __builtin_sub_overflow(left, right, result);
    case OPERATION_MULTIPLY:
        return __builtin_mul_overflow(left, right, result);
    case OPERATION_POWER:
        return raise_to(left, right, result);
    default:
        if (right == 0 || (left == INT64_MIN && right == -1)) {
            return true;
        }
        // Python rounds down where C rounds towards zero.
        bool differs = left % right != 0 && (left < 0) != (right < 0);
        *result =
            operation == OPERATION_FLOOR ? left / right - differs : left % right + (differs ? right : 0);
        return false;
    }
}

static Value operate_on_numbers(Work *work, Operation operation, Value left, Value right) {
    if (!value_is_number(left) || !value_is_number(right)) {
        return value_refuse(work, value_is_number(left) ? right : left, "a number");
    }
    if (operation >= OPERATION_DIVIDE && operation <= OPERATION_MODULO && value_real(right) == 0) {
        work_fail(work, ERROR_INVALID, "division by zero");
        return UNDEFINED;
    }
    if (left.kind == VALUE_FLOAT || right.kind == VALUE_FLOAT || operation == OPERATION_DIVIDE ||
        (operation == OPERATION_POWER && right.integer < 0)) {
        return operate_on_floats(operation, value_real(left), value_real(right));
    }
    int64_t result = 0;
    if (operate_on_integers(operation, left.integer, right.integer, &result)) {
        work_fail(work, ERROR_UNSUPPORTED, "an integer grows beyond 64 bits");
    }
    return value_integer(result);
}

static Value add(Work *work, Value left, Value right) {
    if (left.kind == VALUE_STRING) {
        String tail = value_as_string(work, right);
        Value sum = {.kind = VALUE_STRING, .is_markup = left.is_markup || right.is_markup};
        sum.string = sum.is_markup && !left.is_markup ? string_escape_html(work, left.string) : left.string;
        string_append(work, &sum.string,
                      sum.is_markup && !right.is_markup ? string_escape_html(work, tail) : tail);
        return sum;
    }
    if (!value_is_array(left)) {
        return operate_on_numbers(work, OPERATION_ADD, left, right);
    }
    if (right.kind != left.kind) {
        return value_refuse(work, right, left.kind == VALUE_LIST ? "a list" : "a tuple");
    }
    List sum = {0};
    list_push_all(work, &sum, left.list);
    list_push_all(work, &sum, right.list);
    return value_list(left.kind, sum);
}

static Value multiply(Work *work, Value left, Value right) {
    Value repeated = value_is_number(left) ? right : left;
    if (repeated.kind != VALUE_STRING && !value_is_array(repeated)) {
        return operate_on_numbers(work, OPERATION_MULTIPLY, left, right);
    }
    int64_t times = value_as_integer(work, value_is_number(left) ? left : right);
    if (repeated.kind == VALUE_STRING) {
        String string = {0};
        string_append_repeated(work, &string, repeated.string, times);
        return value_string(string);
    }
    List list = {0};
    for (int64_t i = 0; i < times && work_spend(work, 1); i++) {
        list_push_all(work, &list, repeated.list);
    }
    return value_list(repeated.kind, list);
}

static Value join(Work *work, Value left, Value right) {
    String joined = value_print(work, left);
    string_append(work, &joined, value_print(work, right));
    return value_string(joined);
}

static bool contains(Work *work, Value container, Value item) {
    if (container.kind == VALUE_STRING) {
        return string_find(work, container.string, value_as_string(work, item), 0) != STRING_NOWHERE;
    }
    if (container.kind == VALUE_DICT) {
        return dict_find(work, container.dict, item) != NULL;
    }
    List items = value_items(work, container);
    for (size_t i = 0; i < items.count; i++) {
        if (value_equals(work, items.items[i], item)) {
            return true;
        }
    }
    return false;
}

Value value_operate(Work *work, Operation operation, Value left, Value right) {
    switch (operation) {
    case OPERATION_ADD:
        return add(work, left, right);
    case OPERATION_MULTIPLY:
        return multiply(work, left, right);
    case OPERATION_JOIN:
        return join(work, left, right);
    case OPERATION_EQUAL:
    case OPERATION_UNEQUAL:
        return value_boolean(value_equals(work, left, right) == (operation == OPERATION_EQUAL));
    case OPERATION_LESS:
    case OPERATION_AT_LEAST:
        return value_boolean((value_compare(work, left, right) < 0) == (operation == OPERATION_LESS));
    case OPERATION_GREATER:
    case OPERATION_AT_MOST:
        return value_boolean((value_compare(work, left, right) > 0) == (operation == OPERATION_GREATER));
    case OPERATION_IN:
    case OPERATION_NOT_IN:
        return value_boolean(contains(work, right, left) == (operation == OPERATION_IN));
    default:
        if (operation == OPERATION_MODULO && left.kind == VALUE_STRING) {
            return value_string(format_with_percent(work, left.string, right));
        }
        return operate_on_numbers(work, operation, left, right);
    }
}

static Value loop_attribute(const Loop *loop, String name) {
    int64_t index = (int64_t)loop->index;
    int64_t count = (int64_t)loop->items.count;
    const struct {
        const char *name;
        int64_t value;
    } counters[] = {{"index0", index},
                    {"index", index + 1},
                    {"revindex0", count - index - 1},
                    {"revindex", count - index},
                    {"length", count},
                    {"depth0", 0},
                    {"depth", 1}};
    if (string_is(name, "first") || string_is(name, "last")) {
        return value_boolean(index == (name.bytes[0] == 'f' ? 0 : count - 1));
    }
    if (string_is(name, "previtem") && index > 0) {
        return loop->items.items[index - 1];
    }
    if (string_is(name, "nextitem") && index + 1 < count) {
        return loop->items.items[index + 1];
    }
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++) {
        if (string_is(name, counters[i].name)) {
            return value_integer(counters[i].value);
        }
    }
    return (Value){.kind = VALUE_UNDEFINED, .string = name};
}

static Value stored_item(Work *work, Value owner, Value key) {
    const Value *found = NULL;
    if (owner.kind == VALUE_UNDEFINED) {
        return value_refuse(work, owner, "something with items");
    }
    if (owner.kind == VALUE_LOOP && key.kind == VALUE_STRING) {
        return loop_attribute(owner.loop, key.string);
    }
    if (owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE) {
        found = dict_find(work, owner.kind == VALUE_DICT ? owner.dict : *owner.attributes, key);
    } else if (value_is_whole(key) && (value_is_array(owner) || owner.kind == VALUE_STRING)) {
        List items = value_is_array(owner) ? owner.list : value_items(work, owner);
        int64_t index = key.integer + (key.integer < 0 ? (int64_t)items.count : 0);
        found = index >= 0 && (size_t)index < items.count ? &items.items[index] : NULL;
    }
    if (found != NULL) {
        return *found;
    }
    return (Value){.kind = VALUE_UNDEFINED, .string = key.kind == VALUE_STRING ? key.string : (String){0}};
}

Value value_attribute(Work *work, Value owner, String name) {
    Value method;
    return method_find(work, owner, name, &method) ? method : stored_item(work, owner, value_string(name));
}

Value value_item(Work *work, Value owner, Value key) {
    Value item = stored_item(work, owner, key);
    if (item.kind == VALUE_UNDEFINED && key.kind == VALUE_STRING) {
        method_find(work, owner, key.string, &item);
    }
    return item;
}

static int64_t slice_bound(Work *work, Value bound, int64_t count, bool backwards, bool is_start) {
    int64_t low = backwards ? -1 : 0;
    int64_t high = low + count;
    if (bound.kind == VALUE_NONE) {
        return is_start == backwards ? high : low;
    }
    int64_t index = value_as_integer(work, bound);
    index += index < 0 ? count : 0;
    return index < low ? low : index > high ? high : index;
}

static size_t skip_characters(String string, size_t at, int64_t count) {
    for (int64_t i = 0; i < count && at < string.length; i++) {
        at += string_character(string, at).size;
    }
    return at;
}

Value value_slice(Work *work, Value owner, Value start, Value stop, Value step) {
    if (owner.kind != VALUE_STRING && !value_is_array(owner)) {
        return value_refuse(work, owner, "a list or a string");
    }
    int64_t count = (int64_t)value_length(work, owner);
    int64_t stride = step.kind == VALUE_NONE ? 1 : value_as_integer(work, step);
    int64_t from = slice_bound(work, start, count, stride < 0, true);
    int64_t to = slice_bound(work, stop, count, stride < 0, false);
    if (stride == 0) {
        work_fail(work, ERROR_INVALID, "a slice's step is zero");
    }
    if (owner.kind == VALUE_STRING && stride == 1 && work_spend(work, (size_t)to / 4)) {
        size_t first = skip_characters(owner.string, 0, from);
        return value_string(
            string_slice(owner.string, first, skip_characters(owner.string, first, to - from)));
    }
    stride = stride > count ? count + 1 : stride < -count ? -count - 1 : stride;
    List items = value_is_array(owner) ? owner.list : value_items(work, owner);
    List picked = {0};
    for (int64_t i = from; (stride > 0 ? i < to : i > to) && (size_t)i < items.count && !work->failed;
         i += stride) {
        list_push(work, &picked, items.items[i]);
    }
    return owner.kind == VALUE_STRING ? list_join(work, picked, (String){0}) : value_list(owner.kind, picked);
}
