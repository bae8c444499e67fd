// The global functions, and the methods of everything but strings.
#include "text/jinja/builtins.h"

#include <string.h>

#include "text/jinja/print.h"

enum {
    MAX_RANGE = 100000, // as in Jinja's sandbox
    MAX_TIME_TEXT = 256,
};

const Builtin *builtin_find(const Builtin *table, String name) {
    for (; table->name != NULL && name.length > 0; table++) {
        if (table->name[0] == name.bytes[0] && string_is(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

Value builtin_run(Work *work, const Builtin *builtin, const Call *call) {
    if (!work_enter(work)) {
        return UNDEFINED;
    }
    Call varied = *call;
    varied.variant = builtin->variant;
    Value result = builtin->run(work, &varied);
    work_leave(work);
    return result;
}

Value call_argument(const Call *call, size_t index, const char *name, Value fallback) {
    if (index < call->positional.count) {
        return call->positional.items[index];
    }
    for (size_t i = 0; i < call->named.count; i++) {
        if (string_is(call->named.entries[i].key.string, name)) {
            return call->named.entries[i].value;
        }
    }
    return fallback;
}

bool call_flag(const Call *call, size_t index, const char *name) {
    return value_is_true(call_argument(call, index, name, NONE));
}

static Value function_range(Work *work, const Call *call) {
    size_t stop_index = call->positional.count > 1;
    int64_t next = stop_index == 0 ? 0 : value_as_integer(work, call->positional.items[0]);
    int64_t stop = value_as_integer(work, call_argument(call, stop_index, "stop", UNDEFINED));
    int64_t step = value_as_integer(work, call_argument(call, 2, "step", value_integer(1)));
    List numbers = {0};
    if (step == 0) {
        work_fail(work, ERROR_INVALID, "a range's step is zero");
    }
    while (!work->failed && (step > 0 ? next < stop : next > stop)) {
        if (numbers.count == MAX_RANGE) {
            work_fail(work, ERROR_INVALID, "a range may hold at most %d numbers", MAX_RANGE);
        }
        list_push(work, &numbers, value_integer(next));
        if (__builtin_add_overflow(next, step, &next)) {
            break;
        }
    }
    return value_list(VALUE_LIST, numbers);
}

// The variant is the kind to make.
static Value function_dict(Work *work, const Call *call) {
    Value source = call->positional.count > 0 ? call->positional.items[0] : UNDEFINED;
    List pairs = source.kind == VALUE_DICT ? dict_pairs(work, source.dict) : value_items(work, source);
    Dict dict = {0};
    for (size_t i = 0; i < pairs.count; i++) {
        List pair = value_items(work, pairs.items[i]);
        if (pair.count != 2) {
            return value_refuse(work, pairs.items[i], "a key and a value");
        }
        dict_set(work, &dict, pair.items[0], pair.items[1]);
    }
    for (size_t i = 0; i < call->named.count; i++) {
        dict_set(work, &dict, call->named.entries[i].key, call->named.entries[i].value);
    }
    if (call->variant == VALUE_DICT) {
        return value_dict(dict);
    }
    Dict *attributes = work_copy(work, &dict, sizeof dict);
    return attributes != NULL ? (Value){.kind = VALUE_NAMESPACE, .attributes = attributes} : UNDEFINED;
}

static Value function_raise_exception(Work *work, const Call *call) {
    String message = value_print(work, call_argument(call, 0, "message", UNDEFINED));
    work_fail(work, ERROR_INVALID, "%.*s", STRING_SHOWN(message));
    return UNDEFINED;
}

static Value function_strftime_now(Work *work, const Call *call) {
    String given = value_as_string(work, call_argument(call, 0, "format", UNDEFINED));
    char format[MAX_TIME_TEXT] = {0};
    char text[4 * MAX_TIME_TEXT];
    struct tm local;
    if (given.length >= sizeof format || localtime_r(&work->now, &local) == NULL) {
        work_fail(work, ERROR_INVALID, "cannot format the time");
        return UNDEFINED;
    }
    memcpy(format, string_bytes(given), given.length);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" // strftime takes no arguments that could mismatch
    text[strftime(text, sizeof text, format, &local)] = '\0';
#pragma GCC diagnostic pop
    bool foreign = false;
    for (size_t i = 0; i < given.length; i++) {
        foreign |= string_is_foreign(given, i);
    }
    String result = {0};
    string_append_text(work, &result, text, foreign);
    return value_string(result);
}

Value function_find(String name) {
    static const Builtin FUNCTIONS[] = {
        {"range", function_range, 0},
        {"dict", function_dict, VALUE_DICT},
        {"namespace", function_dict, VALUE_NAMESPACE},
        {"raise_exception", function_raise_exception, 0},
        {"strftime_now", function_strftime_now, 0},
        {0},
    };
    const Builtin *builtin = builtin_find(FUNCTIONS, name);
    if (builtin == NULL) {
        return (Value){.kind = VALUE_UNDEFINED, .string = name};
    }
    return (Value){.kind = VALUE_FUNCTION, .builtin = builtin};
}

static Value method_get(Work *work, const Call *call) {
    const Value *found = dict_find(work, call->self.dict, call_argument(call, 0, "key", UNDEFINED));
    return found != NULL ? *found : call_argument(call, 1, "default", NONE);
}

static Value method_items(Work *work, const Call *call) {
    return value_list(VALUE_LIST, dict_pairs(work, call->self.dict));
}

static Value method_keys(Work *work, const Call *call) {
    return value_list(VALUE_LIST, value_items(work, call->self));
}

static Value method_values(Work *work, const Call *call) {
    List values = {0};
    for (size_t i = 0; i < call->self.dict.count; i++) {
        list_push(work, &values, call->self.dict.entries[i].value);
    }
    return value_list(VALUE_LIST, values);
}

static Value method_copy(Work *work, const Call *call) {
    (void)work;
    return call->self;
}

static Value method_count(Work *work, const Call *call) {
    List items = value_items(work, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < items.count; i++) {
        count += value_equals(work, items.items[i], call_argument(call, 0, "value", UNDEFINED));
    }
    return value_integer(count);
}

static Value method_index(Work *work, const Call *call) {
    List items = value_items(work, call->self);
    for (size_t i = 0; i < items.count; i++) {
        if (value_equals(work, items.items[i], call_argument(call, 0, "value", UNDEFINED))) {
            return value_integer((int64_t)i);
        }
    }
    work_fail(work, ERROR_INVALID, "the value is not in the list");
    return UNDEFINED;
}

static Value method_cycle(Work *work, const Call *call) {
    if (call->positional.count == 0) {
        return value_refuse(work, NONE, "something to cycle through");
    }
    return call->positional.items[call->self.loop->index % call->positional.count];
}

static const Builtin *methods_of(Value owner) {
    // Those without a function would change the dict. The sandbox hides them, and any item of their name.
    static const Builtin DICT_METHODS[] = {
        {"get", method_get, 0},
        {"items", method_items, 0},
        {"keys", method_keys, 0},
        {"values", method_values, 0},
        {"copy", method_copy, 0},
        {"clear", NULL, 0},
        {"pop", NULL, 0},
        {"popitem", NULL, 0},
        {"setdefault", NULL, 0},
        {"update", NULL, 0},
        {0},
    };
    static const Builtin LIST_METHODS[] = {
        {"count", method_count, 0}, {"index", method_index, 0}, {"copy", method_copy, 0}, {0}};
    static const Builtin LOOP_METHODS[] = {{"cycle", method_cycle, 0}, {0}};
    switch (owner.kind) {
    case VALUE_STRING:
        return STRING_METHODS;
    case VALUE_DICT:
        return DICT_METHODS;
    case VALUE_LOOP:
        return LOOP_METHODS;
    default:
        return value_is_array(owner) ? LIST_METHODS : NULL;
    }
}

bool method_find(Work *work, Value owner, String name, Value *method) {
    const Builtin *methods = methods_of(owner);
    const Builtin *builtin = methods != NULL ? builtin_find(methods, name) : NULL;
    if (builtin == NULL) {
        return false;
    }
    const Value *self = builtin->run != NULL ? work_copy(work, &owner, sizeof owner) : NULL;
    *method = self != NULL ? (Value){.kind = VALUE_FUNCTION, .builtin = builtin, .self = self}
                           : (Value){.kind = VALUE_UNDEFINED, .string = name};
    return true;
}
