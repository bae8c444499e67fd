#include "text/grammar/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

enum {
    MOST_DIGITS = 30,     // on either side of the point
    DECIMAL_SIZE = 400,   // holds any double
    SMALLEST_POWER = -99, // and -SMALLEST_POWER is the largest
};

// A number without its sign: no zero comes first, unless it is all of the whole part, and none comes last.
typedef struct Decimal {
    char digits[DECIMAL_SIZE];
    int whole; // how many stand before the point
    int count;
} Decimal;

// ---- Bounds ----

NumberRange number_range_all(void) {
    return (NumberRange){-INFINITY, INFINITY, INT64_MIN, INT64_MAX};
}

// Leaves the integers from `bound` up, or from it down.
static void cut_integers(NumberRange *range, const Json *bound, bool exclusive, int direction) {
    double value = json_object_get_double(bound);
    int64_t edge = json_object_get_int64(bound);
    bool is_exact =
        json_object_is_type(bound, json_type_int) && (edge < 0 || json_object_get_uint64(bound) <= INT64_MAX);
    if (!is_exact && fabs(value) < 0x1p63) {
        edge = (int64_t)(direction > 0 ? ceil(value) : floor(value));
        exclusive = exclusive && (double)edge == value;
    } else if (!is_exact) {
        edge = value > 0 ? INT64_MAX : INT64_MIN;
        exclusive = (value > 0) == (direction > 0);
    }
    if (exclusive && edge == (direction > 0 ? INT64_MAX : INT64_MIN)) {
        range->lowest_integer = INT64_MAX;
        range->highest_integer = INT64_MIN;
        return;
    }
    edge += exclusive ? direction : 0;
    if (direction > 0 && edge > range->lowest_integer) {
        range->lowest_integer = edge;
    } else if (direction < 0 && edge < range->highest_integer) {
        range->highest_integer = edge;
    }
}

// An excluded bound gives way to the next double, since a reader rounds what lies between the two.
void number_range_raise(NumberRange *range, const Json *bound, bool exclusive) {
    double value = json_object_get_double(bound);
    range->lowest = fmax(range->lowest, exclusive ? nextafter(value, INFINITY) : value);
    cut_integers(range, bound, exclusive, 1);
}

void number_range_lower(NumberRange *range, const Json *bound, bool exclusive) {
    double value = json_object_get_double(bound);
    range->highest = fmin(range->highest, exclusive ? nextafter(value, -INFINITY) : value);
    cut_integers(range, bound, exclusive, -1);
}

// ---- Digits ----

static Decimal decimal_of_integer(int64_t value) {
    Decimal decimal;
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    decimal.whole = decimal.count = snprintf(decimal.digits, sizeof decimal.digits, "%" PRIu64, size);
    return decimal;
}

// The fewest digits that are read back as `value`, kept to one digit more than can be written.
static Decimal decimal_of_double(double value) {
    char text[DECIMAL_SIZE];
    double size = fmin(fabs(value), pow(10, MOST_DIGITS + 1));
    size = size > 0 ? fmax(size, pow(10, -MOST_DIGITS - 1)) : 0;
    int places = 0;
    do {
        (void)snprintf(text, sizeof text, "%.*f", places++, size);
    } while (strtod(text, NULL) != size);
    Decimal decimal = {.whole = (int)strspn(text, "0123456789")};
    for (const char *digit = text; *digit != '\0'; digit++) {
        if (*digit >= '0' && *digit <= '9') {
            decimal.digits[decimal.count++] = *digit;
        }
    }
    return decimal;
}

static Term some_digits(Grammar *grammar, int32_t fewest, int32_t most) {
    return term_repeat(grammar, term_range(grammar, '0', '9'), fewest, most);
}

// Of well-formed numbers without sign or exponent, those below `bound`, or at it too.
static Term below(Grammar *grammar, const Decimal *bound, bool or_equal) {
    Term point = term_text(grammar, ".");
    Term any_fraction = term_optional(grammar, term_then(grammar, point, TERM_ANYTHING));
    bool has_fraction = bound->count > bound->whole;
    // `rest` is what may follow a start that equals the bound's, from the longest start to the shortest.
    Term rest = or_equal ? term_repeat(grammar, term_text(grammar, "0"), 0, UNBOUNDED) : TERM_NEVER;
    for (int i = bound->count - 1; i >= bound->whole; i--) {
        int digit = (unsigned char)bound->digits[i];
        Term smaller = term_then(grammar, term_range(grammar, '0', digit - 1), TERM_ANYTHING);
        Term same = term_then(grammar, term_range(grammar, digit, digit), rest);
        rest = term_optional(grammar, term_either(grammar, smaller, same));
    }
    rest = term_then(grammar, point, rest);
    rest = has_fraction || or_equal ? term_optional(grammar, rest) : rest;
    for (int i = bound->whole - 1; i >= 0; i--) {
        int digit = (unsigned char)bound->digits[i];
        int left = bound->whole - 1 - i;
        Term smaller = term_sequence(grammar, term_range(grammar, '0', digit - 1),
                                     some_digits(grammar, left, left), any_fraction);
        rest = term_either(grammar, smaller, term_then(grammar, term_range(grammar, digit, digit), rest));
    }
    return term_either(grammar, rest,
                       term_then(grammar, some_digits(grammar, 1, bound->whole - 1), any_fraction));
}

static Term between(Grammar *grammar, Term form, Decimal smallest, Decimal largest) {
    return term_except(grammar, term_both(grammar, form, below(grammar, &largest, true)),
                       below(grammar, &smallest, false));
}

static Term whole_part(Grammar *grammar) {
    return term_either(
        grammar, term_text(grammar, "0"),
        term_then(grammar, term_range(grammar, '1', '9'), some_digits(grammar, 0, MOST_DIGITS - 1)));
}

Term term_integers(Grammar *grammar, NumberRange range) {
    int64_t low = range.lowest_integer;
    int64_t high = range.highest_integer;
    Term form = low <= high ? whole_part(grammar) : TERM_NEVER;
    Term positive = between(grammar, high >= 0 ? form : TERM_NEVER, decimal_of_integer(low > 0 ? low : 0),
                            decimal_of_integer(high));
    Term negative = between(grammar, low < 0 ? form : TERM_NEVER, decimal_of_integer(high < 0 ? high : -1),
                            decimal_of_integer(low));
    return term_either(grammar, positive, term_then(grammar, term_text(grammar, "-"), negative));
}

// Numbers such as 2.5e-07 from `smallest` to `largest`, in the powers of ten that lie wholly between them.
static Term scientific(Grammar *grammar, Term fraction, double smallest, double largest) {
    int low = (int)fmax(ceil(log10(smallest) + 1e-9), SMALLEST_POWER);
    int high = (int)fmin(floor(log10(largest) - 1e-9) - 1, -SMALLEST_POWER);
    size_t mark = choice_open(grammar);
    for (int power = low; power <= high; power++) {
        Term tens = term_range(grammar, '0' + abs(power) / 10, '0' + abs(power) / 10);
        Term sign = power < 0 ? term_text(grammar, "-") : term_optional(grammar, term_text(grammar, "+"));
        choice_push(grammar,
                    term_sequence(grammar, sign, abs(power) < 10 ? term_optional(grammar, tens) : tens,
                                  term_range(grammar, '0' + abs(power) % 10, '0' + abs(power) % 10)));
    }
    Term powers = choice_close(grammar, mark);
    Term letter = term_either(grammar, term_text(grammar, "e"), term_text(grammar, "E"));
    return term_sequence(grammar, term_range(grammar, '1', '9'), term_optional(grammar, fraction), letter,
                         powers);
}

// The numbers with a fraction or an exponent whose size is from `smallest`, or 0, to `largest`.
static Term sizes(Grammar *grammar, double smallest, double largest) {
    smallest = fmax(smallest, 0);
    if (smallest > largest) {
        return TERM_NEVER;
    }
    Term fraction = term_then(grammar, term_text(grammar, "."), some_digits(grammar, 1, MOST_DIGITS));
    Term plain = between(grammar, term_then(grammar, whole_part(grammar), fraction),
                         decimal_of_double(smallest), decimal_of_double(largest));
    bool has_powers = largest > 0 && isfinite(smallest);
    return term_either(grammar, plain,
                       has_powers ? scientific(grammar, fraction, smallest, largest) : TERM_NEVER);
}

Term term_numbers(Grammar *grammar, NumberRange range) {
    Term negative = range.lowest < 0 ? sizes(grammar, -range.highest, -range.lowest) : TERM_NEVER;
    Term either_sign = term_either(grammar, sizes(grammar, range.lowest, range.highest),
                                   term_then(grammar, term_text(grammar, "-"), negative));
    return term_either(grammar, term_integers(grammar, range), either_sign);
}
