#include "base/suggestion.h"

#include <ctype.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/numbers.h"

enum {
    LONGEST_NAME = 48,
    SHORTEST_PREFIX = 3,
};

static bool is_same_letter(char one, char other) {
    return tolower((unsigned char)one) == tolower((unsigned char)other);
}

// The fewest letters to add, drop, change, or swap with a neighbour.
static int count_slips(const char *typed, int typed_length, const char *name, int name_length) {
    int slips[LONGEST_NAME + 1][LONGEST_NAME + 1];
    for (int i = 0; i <= typed_length; i++) {
        for (int j = 0; j <= name_length; j++) {
            if (i == 0 || j == 0) {
                slips[i][j] = i + j;
                continue;
            }
            int changed = slips[i - 1][j - 1] + !is_same_letter(typed[i - 1], name[j - 1]);
            slips[i][j] = min_int(changed, min_int(slips[i - 1][j], slips[i][j - 1]) + 1);
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1]) {
                slips[i][j] = min_int(slips[i][j], slips[i - 2][j - 2] + 1);
            }
        }
    }
    return slips[typed_length][name_length];
}

void suggestion_consider(Suggestion *suggestion, const char *name) {
    // A flag's dashes would make any two short flags look alike.
    const char *typed = suggestion->typed + strspn(suggestion->typed, "-");
    const char *bare = name + strspn(name, "-");
    int typed_length = (int)strnlen(typed, LONGEST_NAME);
    int distance = count_slips(typed, typed_length, bare, (int)strnlen(bare, LONGEST_NAME));
    bool is_near = distance <= (typed_length > 5 ? 2 : 1) && distance < typed_length;
    bool is_part =
        typed_length >= SHORTEST_PREFIX && (text_starts_with(bare, typed) || text_ends_with(bare, typed));
    if ((is_near || is_part) && (suggestion->best == NULL || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

SuggestionPhrase suggestion_phrase(const char *name) {
    SuggestionPhrase phrase = {""};
    if (name != NULL) {
        (void)snprintf(phrase.text, sizeof phrase.text, "; did you mean %s?", name);
    }
    return phrase;
}
