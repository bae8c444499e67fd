// The two APIs whose models write no text: OpenAI's embeddings, and reranking as Cohere, Jina, vLLM and
// llama.cpp spell it. Both functions of each run on a worker, and the engine reads between them.
#pragma once

#include "engine/embedder/reading.h"
#include "server/order.h"

// One request. Zeroed at first; the caller frees its reading.
typedef struct Retrieval {
    Reading reading;
    int dimensions;
    bool base64;
    int top_n;
    const Json *documents; // borrowed from the body; NULL unless the reply repeats them
} Retrieval;

typedef struct RetrievalApi {
    Purpose purpose;
    // `body` is an object, and outlives the retrieval.
    bool (*read)(const ServedModel *model, const Json *body, Retrieval *retrieval, Error *error);
    bool (*write)(const ServedModel *model, const Retrieval *retrieval, Buffer *out, Error *error);
} RetrievalApi;

extern const RetrievalApi embeddings_api;
extern const RetrievalApi rerank_api;

// Fails unless the model has this purpose, and says where it is served.
bool retrieval_check_purpose(const ServedModel *model, Purpose purpose, Error *error);
