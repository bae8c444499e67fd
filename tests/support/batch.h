// Steps for the op tests, built from short scripts.
//
// A row's token and position follow from its sequence and its place there. So a reference can look back
// over any history, and two scripts that cut a sequence differently still feed it the same rows.
#pragma once

#include "support/rig.h"

typedef enum PieceKind {
    PROMPT,
    PICTURE, // a prompt whose rows see both ways
    DECODE,
    CHECK, // generated rows that do not commit; the next piece replays those that its history includes
    GUESS, // the same, with tokens that the sequence does not go on to have
    BLOCK, // a GUESS whose rows see both ways
} PieceKind;

// One run. Neighbours in a script that have the same `step` make one step, generated pieces first.
typedef struct Piece {
    int step;
    PieceKind kind;
    int sequence;
    int history;
    int row_count;
} Piece;

typedef struct Script {
    const Piece *pieces;
    int count;
} Script;

#define SCRIPT(pieces) ((Script){pieces, (int)(sizeof(pieces) / sizeof(Piece))})

// Sequence s lives in home (s + rotation) % home_count. A home is a slot and a list of scattered pages.
typedef struct Batch {
    int home_count;
    int rotation;
    int pages_per_home;
    const int32_t *pages;
    int *taped_from; // [slot]: 1 + the history of its last run, if that was a check; else 0

    Step step;
    const Piece *pieces; // one for each run of the step
    Run runs[RIG_RUNS];
    int32_t tokens[RIG_ROWS];
    Position positions[RIG_ROWS];
} Batch;

Batch *batch_create(Rig *rig, int home_count, int context);
int batch_slot(const Batch *batch, int sequence);
const int32_t *batch_pages(const Batch *batch, int sequence);

// Takes the next step off the front of `script`. Returns false when none is left.
bool batch_next(Batch *batch, Script *script);

// A step of `generated` rows, shared among up to three sequences, and then of `prompt` rows.
Batch *batch_of_rows(Rig *rig, int generated, int prompt);

// The token at any place up to the piece's end.
int32_t piece_token(const Piece *piece, int place);
Position piece_position(const Piece *piece, int place);

// Remembers each row's result by its sequence and place, to hold later steps to the same bits.
typedef struct Ledger {
    int context;
    const float **rows;
    int repeats; // rows that were compared
} Ledger;

Ledger ledger_create(Rig *rig, int sequence_count, int context);

// `values` has the step's rows, and must last as long as the ledger. Guessed rows are passed over.
void ledger_enter(const Rig *rig, Ledger *ledger, const Batch *batch, const float *values, int width);
