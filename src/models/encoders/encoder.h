// A model that turns each text into one result: a vector for an embedding model, a score for a reranker.
//
// A result depends on its own text alone, bit for bit, whatever else shares its steps.
#pragma once

#include "backend/ops.h"
#include "models/encoders/recipe.h"
#include "text/tokenizer.h"

typedef struct Encoder Encoder;

// A plain value that owns nothing.
typedef struct EncoderDescription {
    Recipe recipe; // BERT reads both ways, and so needs a whole passage in one step
    int vocabulary;
    int result_size; // floats: an embedding's, or 1
    int longest;     // the most tokens that the weights allow
} EncoderDescription;

// A text's tokens, with all the marks that the model expects. Both pointers are borrowed.
typedef struct Passage {
    int32_t *tokens; // each within the vocabulary
    int count;       // at least 1
    int second;      // where the second text of a pair begins; `count` if there is none
    float *result;   // as the model gives it: not yet normalized or squashed
} Passage;

// The part of a passage that one step reads.
typedef struct Excerpt {
    const Passage *passage;
    int start;
    int count;
} Excerpt;

// Checks the settings and every tensor, and reads no weights but a reranker's head. The checkpoint must
// outlive the result, which the caller owns. Errors name the file.
Encoder *encoder_open(const Checkpoint *checkpoint, const Tokenizer *tokenizer, Error *error);

// Takes NULL. What the encoder made on a back end stays there until that is closed.
void encoder_free(Encoder *encoder);

const EncoderDescription *encoder_description(const Encoder *encoder);

// The bytes that each PAGE_TOKENS tokens of context take on the back end.
size_t encoder_page_size(const Encoder *encoder, Backend *backend);

// Call each once, in this order, before the first step. The context is within the back end's limits.
bool encoder_load(Encoder *encoder, Backend *backend, Error *error);
bool encoder_create_pages(Encoder *encoder, int context, Error *error);

// Reads excerpts that fit one step, and writes the result of each passage that ends there. A passage that
// needs more than one step is the first excerpt of each of them, and they follow one another.
bool encoder_step(Encoder *encoder, const Excerpt *excerpts, int count, Error *error);
