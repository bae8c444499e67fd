// One reply on its way: tokens cross from the engine's thread to the owner's, become events there, and pile
// up into blocks. A stream sends the events and an unstreamed answer the blocks, so the two cannot differ.
#pragma once

#include "server/order.h"

typedef enum BlockKind {
    BLOCK_THINKING,
    BLOCK_TEXT,
    BLOCK_CALL,
} BlockKind;

// A run of events of one kind.
typedef struct Block {
    BlockKind kind;
    Buffer text;     // of a call: its arguments
    Buffer tool;     // the name of a call's tool
    int call;        // which call this is, from 0
    bool whole;      // of a call: it has ended, and its arguments are one JSON object
    int first_token; // if there are log-probabilities: the tokens that it came from
    int end_token;
} Block;

typedef struct ScoredToken {
    Logprobs logprobs;
    int offset; // the characters that begin before it
} ScoredToken;

typedef enum Finish {
    FINISH_NOT_YET,
    FINISH_TURN,        // the model ended its turn
    FINISH_CALLS,       // the same, having called tools
    FINISH_STOP_STRING, // Reply.stop says which
    FINISH_LENGTH,
    FINISH_CANCELLED,
    FINISH_FAILED, // Reply.ending.error says why
} Finish;

typedef struct Reply {
    Block *blocks;
    int block_count;
    int token_count; // as far as the reply goes; the engine may have run on a little past a stop string
    int thinking_token_count; // of those, up to the last of the thinking
    Buffer scores; // of ScoredToken, if the order asks: one for each token, but for that which ends the turn
    int scored_count; // the rest of `scores` are not part of the reply, or not yet
    Finish finish;
    int stop;      // an index into Order.stops, or -1
    Ending ending; // once finished
} Reply;

typedef struct GenerationHooks {
    // There is news: have the owner call generation_advance. Runs on any thread, and must not wait.
    void (*wake)(void *context);
    // Runs inside generation_advance, once the event is part of the reply's last block.
    void (*event)(void *context, int choice, const ReplyEvent *event);
    void *context;
} GenerationHooks;

typedef struct Generation Generation;

// Submits the order's prompt. `order` is borrowed for the generation's life. The caller owns the result.
Generation *generation_start(Engine *engine, const Order *order, int choice, GenerationHooks hooks,
                             Error *error);

// Takes in what has arrived, or some of it and asks to be woken for the rest. Never waits.
// True once the reply is finished.
bool generation_advance(Generation *generation);

// Ends the reply where it stands. The finish still has to be waited for.
void generation_cancel(Generation *generation);

// Borrowed; it grows with each advance.
const Reply *generation_reply(const Generation *generation);

// Only once the reply is finished. Takes NULL.
void generation_free(Generation *generation);

// Appends the text of all the blocks of one kind.
void reply_gather(const Reply *reply, BlockKind kind, Buffer *text);

// In tokens a second; 0 if there was nothing to time.
double timings_prompt_speed(const Timings *timings);
double timings_reply_speed(const Timings *timings);
