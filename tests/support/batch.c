#include "support/batch.h"

#include "base/numbers.h"

Batch *batch_create(Rig *rig, int home_count, int context) {
    Batch *batch = rig_allocate(rig, 1, sizeof *batch);
    batch->home_count = home_count;
    batch->pages_per_home = divide_up(context, PAGE_TOKENS);
    batch->pages = rig_shuffle(rig, home_count * batch->pages_per_home);
    batch->taped_from = rig_allocate(rig, home_count, sizeof(int));
    return batch;
}

int batch_slot(const Batch *batch, int sequence) {
    // Counted from the end, so that a run's number is not its slot.
    return batch->home_count - 1 - (sequence + batch->rotation) % batch->home_count;
}

const int32_t *batch_pages(const Batch *batch, int sequence) {
    return batch->pages + (size_t)batch_slot(batch, sequence) * batch->pages_per_home;
}

static bool is_guessed(const Piece *piece) {
    return piece->kind == GUESS || piece->kind == BLOCK;
}

int32_t piece_token(const Piece *piece, int place) {
    uint64_t guessed = is_guessed(piece) && place >= piece->history;
    uint64_t key = (guessed << 63) | ((uint64_t)(piece->sequence + 1) << 32) | (uint64_t)place;
    return (int32_t)(random_mix(key) % RIG_TOKENS);
}

Position piece_position(const Piece *piece, int place) {
    // The axes differ from each other and from the place, as they do after a picture.
    return (Position){{place + 3 * piece->sequence + 1, place / 5 + 11, place % 7 + place / 2}};
}

static void add_run(Batch *batch, const Piece *piece) {
    Step *step = &batch->step;
    assert_true(step->run_count < RIG_RUNS && step->row_count + piece->row_count <= RIG_ROWS);
    assert_true(piece->history + piece->row_count <= batch->pages_per_home * PAGE_TOKENS);
    int *taped_from = &batch->taped_from[batch_slot(batch, piece->sequence)];
    batch->runs[step->run_count++] = (Run){
        .row_count = piece->row_count,
        .history = piece->history,
        .pages = batch_pages(batch, piece->sequence),
        .slot = batch_slot(batch, piece->sequence),
        .kind = piece->kind == PROMPT || piece->kind == PICTURE ? RUN_PROMPT : RUN_GENERATED,
        .mask = piece->kind == PICTURE || piece->kind == BLOCK ? MASK_BOTH_WAYS : MASK_CAUSAL,
        .commits = piece->kind != CHECK && !is_guessed(piece),
        .replayed = *taped_from > 0 ? max_int(piece->history - (*taped_from - 1), 0) : 0,
    };
    *taped_from = piece->kind == CHECK ? 1 + piece->history : 0;
    for (int place = piece->history; place < piece->history + piece->row_count; place++) {
        batch->tokens[step->row_count] = piece_token(piece, place);
        batch->positions[step->row_count] = piece_position(piece, place);
        step->row_count++;
    }
}

bool batch_next(Batch *batch, Script *script) {
    if (script->count == 0) {
        return false;
    }
    batch->step = (Step){.runs = batch->runs, .tokens = batch->tokens, .positions = batch->positions};
    batch->pieces = script->pieces;
    while (script->count > 0 && script->pieces->step == batch->pieces->step) {
        add_run(batch, script->pieces);
        script->pieces++;
        script->count--;
    }
    return true;
}

Batch *batch_of_rows(Rig *rig, int generated, int prompt) {
    const int lengths[] = {generated / 3, generated / 4, generated - generated / 3 - generated / 4, prompt};
    const int limit = COUNT_OF(lengths);
    Piece *pieces = rig_allocate(rig, limit, sizeof *pieces);
    Script script = {pieces, 0};
    for (int sequence = 0; sequence < limit; sequence++) {
        if (lengths[sequence] > 0) {
            PieceKind kind = sequence == limit - 1 ? PROMPT : DECODE;
            pieces[script.count++] = (Piece){0, kind, sequence, 0, lengths[sequence]};
        }
    }
    Batch *batch = batch_create(rig, limit, RIG_ROWS);
    assert_true(batch_next(batch, &script));
    return batch;
}

Ledger ledger_create(Rig *rig, int sequence_count, int context) {
    return (Ledger){.context = context,
                    .rows = rig_allocate(rig, (size_t)sequence_count * context, sizeof(const float *))};
}

static void enter_row(const Rig *rig, Ledger *ledger, const Piece *piece, int place, const float *values,
                      int width) {
    const float **known = &ledger->rows[piece->sequence * ledger->context + place];
    if (*known == NULL) {
        *known = values;
        return;
    }
    for (int column = 0; column < width; column++) {
        if (float_to_bits(values[column]) != float_to_bits((*known)[column])) {
            fail_test("%s: step %d, sequence %d, place %d, column %d is %a, and was %a before", rig->subject,
                      piece->step, piece->sequence, place, column, values[column], (*known)[column]);
        }
    }
    ledger->repeats++;
}

void ledger_enter(const Rig *rig, Ledger *ledger, const Batch *batch, const float *values, int width) {
    for (const Piece *piece = batch->pieces; piece < batch->pieces + batch->step.run_count; piece++) {
        for (int place = piece->history; place < piece->history + piece->row_count; place++) {
            if (!is_guessed(piece)) {
                enter_row(rig, ledger, piece, place, values, width);
            }
            values += width;
        }
    }
}
