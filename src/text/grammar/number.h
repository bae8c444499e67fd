// JSON's numbers between two bounds, compared digit by digit.
#pragma once

#include "base/json.h"
#include "text/grammar/term.h"

// Both ends are included. The integers have their own, because a double cannot hold each of them.
typedef struct NumberRange {
    double lowest;
    double highest;
    int64_t lowest_integer;
    int64_t highest_integer;
} NumberRange;

NumberRange number_range_all(void);

// `bound` is a number.
void number_range_raise(NumberRange *range, const Json *bound, bool exclusive);
void number_range_lower(NumberRange *range, const Json *bound, bool exclusive);

// Written without a fraction.
Term term_integers(Grammar *grammar, NumberRange range);

// Written in any way, but with an exponent only where the mantissa's digits cannot matter.
Term term_numbers(Grammar *grammar, NumberRange range);
