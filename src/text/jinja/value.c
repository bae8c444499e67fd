#include "text/jinja/value.h"

#include <string.h>

static const char *const KIND_NAMES[] = {
    "an undefined value", "none",   "a boolean",   "an integer", "a float", "a string",  "a list", "a tuple",
    "a generator",        "a dict", "a namespace", "a loop",     "a macro", "a function"};

// Only its address matters.
static char trusted_mark;

// Returns `items` with room for one more, or NULL.
static void *make_room(Work *work, void *items, size_t count, size_t *capacity, size_t item_size) {
    if (!work_spend(work, 1)) {
        return NULL;
    }
    if (count < *capacity) {
        return items;
    }
    void *larger = work_allocate(work, (2 * count + 2) * item_size);
    if (larger == NULL) {
        return NULL;
    }
    *capacity = 2 * count + 2;
    return count > 0 ? memcpy(larger, items, count * item_size) : larger;
}

void list_push(Work *work, List *list, Value item) {
    Value *items = make_room(work, list->items, list->count, &list->capacity, sizeof *items);
    if (items != NULL) {
        list->items = items;
        items[list->count++] = item;
    }
}

void list_push_all(Work *work, List *list, List items) {
    for (size_t i = 0; i < items.count; i++) {
        list_push(work, list, items.items[i]);
    }
}

static void dict_push(Work *work, Dict *dict, Value key, Value value) {
    Entry *entries = make_room(work, dict->entries, dict->count, &dict->capacity, sizeof *entries);
    if (entries != NULL) {
        dict->entries = entries;
        entries[dict->count++] = (Entry){key, value};
    }
}

Value *dict_find(Work *work, Dict dict, Value key) {
    work_spend(work, dict.count / 4);
    for (size_t i = 0; i < dict.count && !work->failed; i++) {
        const Value *known = &dict.entries[i].key;
        // Every variable is looked up here, and most names already differ in length.
        if (key.kind == VALUE_STRING && known->kind == VALUE_STRING &&
            known->string.length != key.string.length) {
            continue;
        }
        if (value_equals(work, *known, key)) {
            return &dict.entries[i].value;
        }
    }
    return NULL;
}

void dict_set(Work *work, Dict *dict, Value key, Value value) {
    Value *known = dict_find(work, *dict, key);
    if (known != NULL) {
        *known = value;
    } else {
        dict_push(work, dict, key, value);
    }
}

List dict_pairs(Work *work, Dict dict) {
    List pairs = {0};
    for (size_t i = 0; i < dict.count; i++) {
        List pair = {0};
        list_push(work, &pair, dict.entries[i].key);
        list_push(work, &pair, dict.entries[i].value);
        list_push(work, &pairs, value_list(VALUE_TUPLE, pair));
    }
    return pairs;
}

void value_trust(Json *string) {
    json_object_set_userdata(string, &trusted_mark, NULL);
}

static Value from_json_integer(const Json *json) {
    uint64_t magnitude = json_object_get_uint64(json);
    if (magnitude > INT64_MAX) {
        return (Value){.kind = VALUE_FLOAT, .real = (double)magnitude, .exact = magnitude};
    }
    return value_integer(json_object_get_int64(json));
}

static Value from_json_array(Work *work, const Json *json) {
    List list = {0};
    for (size_t i = 0; i < json_length(json); i++) {
        list_push(work, &list, value_from_json(work, json_object_array_get_idx(json, i)));
    }
    return value_list(VALUE_LIST, list);
}

static Value from_json_object(Work *work, const Json *json) {
    Dict dict = {0};
    struct json_object_iter member;
    json_object_object_foreachC(json, member) {
        String key = {.bytes = member.key, .length = strlen(member.key), .foreign = true};
        dict_push(work, &dict, value_string(key), value_from_json(work, member.val));
    }
    return value_dict(dict);
}

static Value from_json(Work *work, Json *json) {
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return value_boolean(json_object_get_boolean(json));
    case json_type_int:
        return from_json_integer(json);
    case json_type_double:
        return value_float(json_object_get_double(json));
    case json_type_string:
        return value_string((String){.bytes = json_object_get_string(json),
                                     .length = (size_t)json_object_get_string_len(json),
                                     .foreign = json_object_get_userdata(json) != &trusted_mark});
    case json_type_array:
        return from_json_array(work, json);
    case json_type_object:
        return from_json_object(work, json);
    default:
        return NONE;
    }
}

Value value_from_json(Work *work, const Json *json) {
    if (!work_enter(work)) {
        return UNDEFINED;
    }
    Value value = from_json(work, (Json *)json); // json-c's getters only read, whatever their types say
    work_leave(work);
    return value;
}

Value value_refuse(Work *work, Value value, const char *expected) {
    if (value.kind == VALUE_UNDEFINED && value.string.length > 0) {
        work_fail(work, ERROR_INVALID, "'%.*s' is undefined", STRING_SHOWN(value.string));
    } else {
        work_fail(work, ERROR_INVALID, "expected %s, not %s", expected, KIND_NAMES[value.kind]);
    }
    return UNDEFINED;
}

String value_as_string(Work *work, Value value) {
    return value.kind == VALUE_STRING ? value.string : value_refuse(work, value, "a string").string;
}

int64_t value_as_integer(Work *work, Value value) {
    if (!value_is_whole(value)) {
        value_refuse(work, value, "an integer");
        return 0;
    }
    return value.integer;
}

List value_items(Work *work, Value value) {
    List items = {0};
    if (value_is_array(value) || value.kind == VALUE_GENERATOR) {
        work_spend(work, value.list.count);
        return value.list;
    }
    if (value.kind == VALUE_DICT) {
        for (size_t i = 0; i < value.dict.count; i++) {
            list_push(work, &items, value.dict.entries[i].key);
        }
    } else if (value.kind == VALUE_STRING) {
        for (size_t at = 0; at < value.string.length && !work->failed;) {
            size_t end = at + string_character(value.string, at).size;
            list_push(work, &items, value_string(string_slice(value.string, at, end)));
            at = end;
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(work, value, "something to loop over");
    }
    return items;
}

size_t value_length(Work *work, Value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return 0;
    case VALUE_STRING:
        return string_count_characters(work, value.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return value.list.count;
    case VALUE_DICT:
        return value.dict.count;
    default:
        value_refuse(work, value, "something with a length");
        return 0;
    }
}

bool value_is_true(Value value) {
    switch (value.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
    case VALUE_FLOAT:
        return value_real(value) != 0;
    case VALUE_STRING:
        return value.string.length > 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
        return value.list.count > 0;
    case VALUE_DICT:
        return value.dict.count > 0;
    default:
        return true;
    }
}

static size_t count_equal_items(Work *work, List left, List right) {
    size_t count = 0;
    while (count < left.count && count < right.count &&
           value_equals(work, left.items[count], right.items[count])) {
        count++;
    }
    return count;
}

static bool dicts_equal(Work *work, Dict left, Dict right) {
    for (size_t i = 0; i < left.count; i++) {
        const Value *other = dict_find(work, right, left.entries[i].key);
        if (other == NULL || !value_equals(work, left.entries[i].value, *other)) {
            return false;
        }
    }
    return left.count == right.count;
}

static bool equal_of_one_kind(Work *work, Value left, Value right) {
    switch (left.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
        return left.string.length == right.string.length && work_spend_bytes(work, left.string.length) &&
               string_has_at(left.string, 0, right.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return left.list.count == right.list.count &&
               count_equal_items(work, left.list, right.list) == left.list.count;
    case VALUE_DICT:
        return dicts_equal(work, left.dict, right.dict);
    case VALUE_NAMESPACE:
        return left.attributes == right.attributes;
    case VALUE_MACRO:
        return left.macro == right.macro;
    default:
        return false;
    }
}

bool value_equals(Work *work, Value left, Value right) {
    if (value_is_number(left) && value_is_number(right)) {
        bool whole = value_is_whole(left) && value_is_whole(right);
        return work_spend(work, 1) &&
               (whole ? left.integer == right.integer : value_real(left) == value_real(right));
    }
    if (left.kind != right.kind || !work_enter(work)) {
        return false;
    }
    bool equal = equal_of_one_kind(work, left, right);
    work_leave(work);
    return equal;
}

static int compare_lists(Work *work, List left, List right) {
    size_t same = count_equal_items(work, left, right);
    if (same == left.count || same == right.count) {
        return (left.count > right.count) - (left.count < right.count);
    }
    if (!work_enter(work)) {
        return 0;
    }
    int order = value_compare(work, left.items[same], right.items[same]);
    work_leave(work);
    return order;
}

int value_compare(Work *work, Value left, Value right) {
    if (value_is_whole(left) && value_is_whole(right)) {
        return (left.integer > right.integer) - (left.integer < right.integer);
    }
    if (value_is_number(left) && value_is_number(right)) {
        return (value_real(left) > value_real(right)) - (value_real(left) < value_real(right));
    }
    if (left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        return work_spend_bytes(work, left.string.length) ? string_compare(left.string, right.string) : 0;
    }
    if (value_is_array(left) && left.kind == right.kind) {
        return compare_lists(work, left.list, right.list);
    }
    work_fail(work, ERROR_INVALID, "cannot compare %s with %s", KIND_NAMES[left.kind],
              KIND_NAMES[right.kind]);
    return 0;
}
