// The filters that go through lists, strings and dicts.
#include "text/jinja/builtins.h"

#include "text/jinja/print.h"

Value list_join(Work *work, List items, String separator) {
    String joined = {0};
    for (size_t i = 0; i < items.count && work_spend(work, 1); i++) {
        string_append(work, &joined, i > 0 ? separator : (String){0});
        string_append(work, &joined, value_print(work, items.items[i]));
    }
    return value_string(joined);
}

// Merge sort of indexes; `spare` is as long as `order`.
static void sort_order(Work *work, size_t *order, size_t *spare, size_t count, List keys, bool reverse) {
    if (count < 2 || !work_spend(work, count)) {
        return;
    }
    size_t half = count / 2;
    sort_order(work, order, spare, half, keys, reverse);
    sort_order(work, order + half, spare, count - half, keys, reverse);
    size_t left = 0;
    size_t right = half;
    for (size_t i = 0; i < count; i++) {
        bool take_right = left == half;
        if (left < half && right < count) {
            int comparison = value_compare(work, keys.items[order[right]], keys.items[order[left]]);
            take_right = reverse ? comparison > 0 : comparison < 0;
        }
        spare[i] = order[take_right ? right++ : left++];
    }
    for (size_t i = 0; i < count; i++) {
        order[i] = spare[i];
    }
}

List list_sorted(Work *work, List items, List keys, bool reverse) {
    List sorted = {0};
    size_t *order = work_allocate(work, 2 * items.count * sizeof *order);
    if (order == NULL || work->failed) {
        return sorted;
    }
    for (size_t i = 0; i < items.count; i++) {
        order[i] = i;
    }
    sort_order(work, order, order + items.count, items.count, keys, reverse);
    for (size_t i = 0; i < items.count; i++) {
        list_push(work, &sorted, items.items[order[i]]);
    }
    return sorted;
}

static Value key_of_path_part(String part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.length; i++) {
        if (part.bytes[i] < '0' || part.bytes[i] > '9' || index > INT32_MAX) {
            return value_string(part);
        }
        index = 10 * index + (part.bytes[i] - '0');
    }
    return value_integer(index);
}

// `path` is none for the item itself, an index, or keys and indexes joined by dots.
static Value follow(Work *work, Value item, Value path) {
    if (path.kind != VALUE_STRING) {
        return path.kind == VALUE_NONE ? item : value_item(work, item, path);
    }
    for (size_t start = 0; start <= path.string.length && !work->failed;) {
        size_t end = string_find(work, path.string, string_of("."), start);
        end = end == STRING_NOWHERE ? path.string.length : end;
        item = value_item(work, item, key_of_path_part(string_slice(path.string, start, end)));
        start = end + 1;
    }
    return item;
}

static List keys_of(Work *work, List items, Value path, bool case_sensitive) {
    List keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        Value key = follow(work, items.items[i], path);
        if (key.kind == VALUE_STRING && !case_sensitive) {
            key = value_string(string_change_case(work, key.string, CASE_LOWER));
        }
        list_push(work, &keys, key);
    }
    return keys;
}

// The keys of a filter whose arguments from `index` on are `case_sensitive` and `attribute`.
static List ordering_keys(Work *work, const Call *call, List items, size_t index) {
    Value path = call_argument(call, index + 1, "attribute", NONE);
    return keys_of(work, items, path, call_flag(call, index, "case_sensitive"));
}

// The call that map or select makes for each item, out of its own arguments from `index` on.
static Call inner_call(const Call *call, size_t index, Value input) {
    Call inner = {.self = input, .named = call->named};
    if (index < call->positional.count) {
        inner.positional =
            (List){.items = call->positional.items + index, .count = call->positional.count - index};
    }
    return inner;
}

static Value filter_length(Work *work, const Call *call) {
    return value_integer((int64_t)value_length(work, call->self));
}

static Value filter_list(Work *work, const Call *call) {
    return value_list(VALUE_LIST, value_items(work, call->self));
}

static Value filter_end(Work *work, const Call *call) {
    List items = value_is_array(call->self) ? call->self.list : value_items(work, call->self);
    return items.count == 0 ? UNDEFINED : items.items[call->variant == SIDE_LEFT ? 0 : items.count - 1];
}

static Value filter_reverse(Work *work, const Call *call) {
    if (call->self.kind == VALUE_STRING) {
        return value_slice(work, call->self, NONE, NONE, value_integer(-1));
    }
    List reversed = value_slice(work, filter_list(work, call), NONE, NONE, value_integer(-1)).list;
    return value_list(call->self.kind == VALUE_GENERATOR ? VALUE_LIST : VALUE_GENERATOR, reversed);
}

static Value filter_join(Work *work, const Call *call) {
    List items =
        keys_of(work, value_items(work, call->self), call_argument(call, 1, "attribute", NONE), true);
    return list_join(work, items, value_print(work, call_argument(call, 0, "d", UNDEFINED)));
}

static Value filter_sum(Work *work, const Call *call) {
    List items =
        keys_of(work, value_items(work, call->self), call_argument(call, 0, "attribute", NONE), true);
    Value sum = call_argument(call, 1, "start", value_integer(0));
    for (size_t i = 0; i < items.count && !work->failed; i++) {
        sum = value_operate(work, OPERATION_ADD, sum, items.items[i]);
    }
    return sum;
}

static Value filter_items(Work *work, const Call *call) {
    if (call->self.kind == VALUE_UNDEFINED) {
        return value_list(VALUE_GENERATOR, (List){0});
    }
    if (call->self.kind != VALUE_DICT) {
        return value_refuse(work, call->self, "a dict");
    }
    return value_list(VALUE_GENERATOR, dict_pairs(work, call->self.dict));
}

static Value filter_dictsort(Work *work, const Call *call) {
    if (call->self.kind != VALUE_DICT) {
        return value_refuse(work, call->self, "a dict");
    }
    bool by_value = string_is(value_print(work, call_argument(call, 1, "by", UNDEFINED)), "value");
    List pairs = dict_pairs(work, call->self.dict);
    List keys = keys_of(work, pairs, value_integer(by_value), call_flag(call, 0, "case_sensitive"));
    return value_list(VALUE_LIST, list_sorted(work, pairs, keys, call_flag(call, 2, "reverse")));
}

static Value filter_sort(Work *work, const Call *call) {
    List items = value_items(work, call->self);
    List keys = ordering_keys(work, call, items, 1);
    return value_list(VALUE_LIST, list_sorted(work, items, keys, call_flag(call, 0, "reverse")));
}

// The variant is true for the largest.
static Value filter_extreme(Work *work, const Call *call) {
    List items = value_items(work, call->self);
    List sorted = list_sorted(work, items, ordering_keys(work, call, items, 0), call->variant);
    return sorted.count > 0 ? sorted.items[0] : UNDEFINED;
}

static Value filter_unique(Work *work, const Call *call) {
    List items = value_items(work, call->self);
    List keys = ordering_keys(work, call, items, 0);
    Dict seen = {0};
    List kept = {0};
    for (size_t i = 0; i < keys.count && !work->failed; i++) {
        dict_set(work, &seen, keys.items[i], NONE);
        if (seen.count > kept.count) {
            list_push(work, &kept, items.items[i]);
        }
    }
    return value_list(VALUE_GENERATOR, kept);
}

// map and select take anything false, none included, for an empty list.
static List items_if_any(Work *work, Value value) {
    return value_is_true(value) ? value_items(work, value) : (List){0};
}

static Value map_one(Work *work, const Call *call, Value item) {
    if (call->positional.count > 0) {
        Call inner = inner_call(call, 1, item);
        return filter_apply(work, value_as_string(work, call->positional.items[0]), &inner);
    }
    Value found = follow(work, item, call_argument(call, 0, "attribute", NONE));
    Value fallback = call_argument(call, 1, "default", NONE);
    return found.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE ? fallback : found;
}

static Value filter_map(Work *work, const Call *call) {
    List items = items_if_any(work, call->self);
    List mapped = {0};
    for (size_t i = 0; i < items.count && !work->failed; i++) {
        list_push(work, &mapped, map_one(work, call, items.items[i]));
    }
    return value_list(VALUE_GENERATOR, mapped);
}

typedef enum Selection {
    SELECT_FAILING = 1,
    SELECT_BY_ATTRIBUTE = 2,
} Selection;

static Value filter_select(Work *work, const Call *call) {
    size_t test_index = (call->variant & SELECT_BY_ATTRIBUTE) != 0;
    Value path = test_index == 1 ? call_argument(call, 0, "attribute", NONE) : NONE;
    List items = items_if_any(work, call->self);
    List kept = {0};
    for (size_t i = 0; i < items.count && !work->failed; i++) {
        Value verdict = follow(work, items.items[i], path);
        if (test_index < call->positional.count) {
            Call inner = inner_call(call, test_index + 1, verdict);
            verdict = test_apply(work, value_as_string(work, call->positional.items[test_index]), &inner);
        }
        if (value_is_true(verdict) == ((call->variant & SELECT_FAILING) == 0)) {
            list_push(work, &kept, items.items[i]);
        }
    }
    return value_list(VALUE_GENERATOR, kept);
}

const Builtin SEQUENCE_FILTERS[] = {
    {"length", filter_length, 0},
    {"count", filter_length, 0},
    {"list", filter_list, 0},
    {"first", filter_end, SIDE_LEFT},
    {"last", filter_end, SIDE_RIGHT},
    {"reverse", filter_reverse, 0},
    {"join", filter_join, 0},
    {"sum", filter_sum, 0},
    {"items", filter_items, 0},
    {"dictsort", filter_dictsort, 0},
    {"sort", filter_sort, 0},
    {"min", filter_extreme, false},
    {"max", filter_extreme, true},
    {"unique", filter_unique, 0},
    {"map", filter_map, 0},
    {"select", filter_select, 0},
    {"reject", filter_select, SELECT_FAILING},
    {"selectattr", filter_select, SELECT_BY_ATTRIBUTE},
    {"rejectattr", filter_select, SELECT_BY_ATTRIBUTE | SELECT_FAILING},
    {0},
};
