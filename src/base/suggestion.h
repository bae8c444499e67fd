// What someone who mistyped a name probably meant.
#pragma once

// Start with `typed` alone, and consider each name that exists.
typedef struct Suggestion {
    const char *typed; // borrowed
    const char *best;  // borrowed; NULL while no name is near enough
    int distance;
} Suggestion;

void suggestion_consider(Suggestion *suggestion, const char *name);

typedef struct SuggestionPhrase {
    char text[96];
} SuggestionPhrase;

// To end a message with: "; did you mean NAME?", or nothing for NULL.
SuggestionPhrase suggestion_phrase(const char *name);
