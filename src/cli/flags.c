#include "cli/flags.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggestion.h"

// Whole numbers pass through a double, which holds them exactly up to here.
#define LARGEST_EXACT 0x1p53

// Reads a decimal number from the start of `text`. Returns what follows it, or NULL.
static const char *scan_number(const char *text, double *value) {
    char *end = NULL;
    *value = strtod(text, &end);
    size_t size = (size_t)(end - text);
    return size > 0 && size <= strspn(text, "0123456789+-.eE") && isfinite(*value) ? end : NULL;
}

static bool check_bounds(const Flag *flag, const char *text, double value, double limit, Error *error) {
    if (flag->minimum != flag->maximum && (value < flag->minimum || value > flag->maximum)) {
        return error_set(error, ERROR_INVALID, "%s is not between %.16g and %.16g", text, flag->minimum,
                         flag->maximum);
    }
    return fabs(value) < limit || error_set(error, ERROR_INVALID, "%s is too large", text);
}

static bool read_integer(const Flag *flag, const char *text, double limit, double *value, Error *error) {
    const char *rest = scan_number(text, value);
    if (rest == NULL || *rest != '\0' || *value != floor(*value)) {
        return error_set(error, ERROR_INVALID, "expected a whole number, not '%s'", text);
    }
    return check_bounds(flag, text, *value, limit, error);
}

bool flag_read_switch(const Flag *flag, const char *text, void *target, Error *error) {
    (void)flag;
    *(bool *)target = true;
    return text == NULL || error_set(error, ERROR_INVALID, "takes no value");
}

bool flag_read_text(const Flag *flag, const char *text, void *target, Error *error) {
    (void)flag;
    (void)error;
    *(const char **)target = text;
    return true;
}

bool flag_read_int(const Flag *flag, const char *text, void *target, Error *error) {
    double value = 0;
    if (!read_integer(flag, text, INT_MAX, &value, error)) {
        return false;
    }
    *(int *)target = (int)value;
    return true;
}

static bool read_size(const Flag *flag, const char *text, double mega, size_t *target, Error *error) {
    static const char units[] = "KMGT";
    double value = 0;
    const char *rest = scan_number(text, &value);
    const char *unit = rest != NULL && *rest != '\0' ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit != NULL) {
        value = floor(*unit == 'M' ? value * mega : ldexp(value, 10 * (int)(unit - units + 1)));
        rest++;
    }
    if (rest == NULL || *rest != '\0' || value < 0 || value != floor(value)) {
        return error_set(error, ERROR_INVALID, "expected a size such as 4096, 100K or 28G, not '%s'", text);
    }
    if (!check_bounds(flag, text, value, LARGEST_EXACT, error)) {
        return false;
    }
    *target = (size_t)value;
    return true;
}

bool flag_read_size(const Flag *flag, const char *text, void *target, Error *error) {
    return read_size(flag, text, 1 << 20, target, error);
}

bool flag_read_context(const Flag *flag, const char *text, void *target, Error *error) {
    return read_size(flag, text, 1e6, target, error);
}

bool flag_read_optional_integer(const Flag *flag, const char *text, void *target, Error *error) {
    OptionalNumber *number = target;
    number->given = true;
    return read_integer(flag, text, LARGEST_EXACT, &number->value, error);
}

bool flag_read_optional_real(const Flag *flag, const char *text, void *target, Error *error) {
    OptionalNumber *number = target;
    number->given = true;
    const char *rest = scan_number(text, &number->value);
    if (rest == NULL || *rest != '\0') {
        return error_set(error, ERROR_INVALID, "expected a number, not '%s'", text);
    }
    return check_bounds(flag, text, number->value, LARGEST_EXACT, error);
}

bool flag_choose(const Flag *flag, const char *text, int *index, Error *error) {
    const char *choice = flag->value_name;
    for (*index = 0; *choice != '\0'; ++*index) {
        size_t size = strcspn(choice, "|");
        if (strlen(text) == size && memcmp(text, choice, size) == 0) {
            return true;
        }
        choice += size + (choice[size] == '|');
    }
    return error_set(error, ERROR_INVALID, "expected %s, not '%s'", flag->value_name, text);
}

static bool store(const FlagGroup *group, const Flag *flag, const char *text, void *options, Error *error) {
    return flag->read(flag, text, (char *)options + group->offset + flag->offset, error) ||
           error_prefix(error, "%s", flag->name);
}

static bool store_initial_values(const FlagGroup *groups, void *options, Error *error) {
    for (const FlagGroup *group = groups; group->flags != NULL; group++) {
        for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
            if (flag->initial != NULL && !store(group, flag, flag->initial, options, error)) {
                return false;
            }
        }
    }
    return true;
}

const Flag *flags_find(const FlagGroup *groups, const char *name, size_t size) {
    for (const FlagGroup *group = groups; group->flags != NULL; group++) {
        for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
            if (strlen(flag->name) == size && memcmp(flag->name, name, size) == 0) {
                return flag;
            }
        }
    }
    return NULL;
}

const char *flags_suggest(const FlagGroup *groups, const char *name) {
    Suggestion suggestion = {.typed = name};
    for (const FlagGroup *group = groups; group->flags != NULL; group++) {
        for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
            suggestion_consider(&suggestion, flag->name);
        }
    }
    return suggestion.best;
}

const FlagGroup *flags_group_of(const FlagGroup *groups, const Flag *flag) {
    for (const FlagGroup *group = groups; group->flags != NULL; group++) {
        for (const Flag *member = group->flags; member->name != NULL; member++) {
            if (member == flag) {
                return group;
            }
        }
    }
    return NULL;
}

bool flags_give(const FlagGroup *groups, GivenFlag given, void *options, FlagList *list, Error *error) {
    if (list->count == FLAG_LIST_CAPACITY) {
        return error_set(error, ERROR_INVALID, "at most %d flags may be given", FLAG_LIST_CAPACITY);
    }
    list->items[list->count++] = given;
    return store(flags_group_of(groups, given.flag), given.flag, given.text, options, error);
}

const GivenFlag *flag_list_find(const FlagList *list, const char *name) {
    for (int index = list->count - 1; index >= 0; index--) {
        if (strcmp(list->items[index].flag->name, name) == 0) {
            return &list->items[index];
        }
    }
    return NULL;
}

static bool report_unknown(const FlagGroup *groups, const char *word, size_t size, Error *error) {
    char name[64];
    (void)snprintf(name, sizeof name, "%.*s", (int)size, word);
    return error_set(error, ERROR_INVALID, "unknown flag %s%s", name,
                     suggestion_phrase(flags_suggest(groups, name)).text);
}

// Reads the flag at words[*at], and moves `*at` to its value if that is a word of its own.
static bool parse_flag(const FlagGroup *groups, char **words, int count, int *at, GivenFlag *given,
                       Error *error) {
    const char *word = words[*at];
    size_t size = strcspn(word, "=");
    const Flag *flag = flags_find(groups, word, size);
    if (flag == NULL) {
        return report_unknown(groups, word, size, error);
    }
    *given = (GivenFlag){.flag = flag, .text = word[size] == '=' ? word + size + 1 : NULL};
    if (given->text != NULL || flag->value_name == NULL) {
        return true;
    }
    if (++*at == count) {
        return error_set(error, ERROR_INVALID, "%s needs a value: %s", flag->name, flag->value_name);
    }
    given->text = words[*at];
    return true;
}

// A prompt may begin with a dash, as a list or a negative number does.
static bool looks_like_flag(const char *word) {
    size_t dashes = strspn(word, "-");
    return (dashes == 1 || dashes == 2) && isalpha((unsigned char)word[dashes]) &&
           word[strcspn(word, "= ")] != ' ';
}

bool flags_parse(const FlagGroup *groups, const FlagList *settings, char **words, int count, void *options,
                 Operands *operands, Error *error) {
    *operands = (Operands){.words = words};
    if (!store_initial_values(groups, options, error)) {
        return false;
    }
    for (const GivenFlag *given = settings->items; given < settings->items + settings->count; given++) {
        if (flags_group_of(groups, given->flag) != NULL &&
            !flags_give(groups, *given, options, &operands->given, error)) {
            return false;
        }
    }
    bool flags_ended = false;
    for (int at = 0; at < count; at++) {
        GivenFlag given;
        if (!flags_ended && strcmp(words[at], "--") == 0) {
            flags_ended = true;
        } else if (flags_ended || !looks_like_flag(words[at])) {
            words[operands->count++] = words[at];
            operands->literal_count += flags_ended;
        } else if (strcmp(words[at], "--help") == 0 || strcmp(words[at], "-h") == 0) {
            operands->wants_help = true;
        } else if (!parse_flag(groups, words, count, &at, &given, error) ||
                   !flags_give(groups, given, options, &operands->given, error)) {
            return false;
        }
    }
    return true;
}

const char *operands_take(Operands *operands) {
    if (operands->count == 0) {
        return NULL;
    }
    operands->count--;
    return *operands->words++;
}

bool operands_end(const Operands *operands, Error *error) {
    return operands->count == 0 ||
           error_set(error, ERROR_INVALID, "unexpected argument '%s'", operands->words[0]);
}
