// libdunlin: Dunlin's engine inside your own program, with no server. Build with `pkg-config --cflags --libs
// dunlin`.
//
// Requests and replies are the JSON of OpenAI's Chat Completions, so tools, schemas and sampling work as the
// server's do. The library prints nothing and never exits. Later releases only add to this header.
#ifndef DUNLIN_H
#define DUNLIN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DUNLIN_API __attribute__((visibility("default")))

typedef struct DunlinModel DunlinModel;

typedef enum DunlinErrorKind {
    DUNLIN_ERROR_INVALID = 1, // the input is malformed
    DUNLIN_ERROR_UNSUPPORTED, // it is well formed, but Dunlin cannot run it
    DUNLIN_ERROR_NOT_FOUND,
    DUNLIN_ERROR_TOO_LONG, // the prompt does not fit the context
    DUNLIN_ERROR_BUSY,     // too many requests are waiting already
    DUNLIN_ERROR_MEMORY,
    DUNLIN_ERROR_SYSTEM, // the disk, the network or the device failed
} DunlinErrorKind;

// Filled by a function that returns NULL.
typedef struct DunlinError {
    DunlinErrorKind kind;
    char message[512]; // one line that names the cause
} DunlinError;

// Set `size` to sizeof(DunlinOptions), by which later releases know which members you have. For the others,
// zero is the default. Strings are only borrowed for dunlin_open.
typedef struct DunlinOptions {
    size_t size;
    const char *backend;      // "cpu", "cuda" or "metal"; by default a GPU that works, or else the processor
    const char *draft;        // a draft model, named as the model is; guesses by lookup are always made
    const char *cache_folder; // for prompts and quantized copies; by default nothing is kept on disk
    size_t max_memory;        // bytes
    int max_context;          // tokens
    int threads;
} DunlinOptions;

typedef enum DunlinPiece {
    DUNLIN_PIECE_TEXT,
    DUNLIN_PIECE_THINKING,
} DunlinPiece;

// Gets each piece of the first choice as it comes, on the caller's thread. `text` is whole UTF-8, borrowed
// for the call. Returning false ends the reply where it stands.
typedef bool DunlinListener(void *context, DunlinPiece kind, const char *text, size_t length);

// Such as "0.1.0". Static.
DUNLIN_API const char *dunlin_version(void);

// `name` is a path, OWNER/REPO[:VARIANT] or a short name, which is downloaded if it is missing. `options` may
// be NULL. The caller owns the result.
DUNLIN_API DunlinModel *dunlin_open(const char *name, const DunlinOptions *options, DunlinError *error);

// No call of dunlin_chat may be running. Takes NULL.
DUNLIN_API void dunlin_close(DunlinModel *model);

// Answers `request`, and returns the whole response, which the caller frees with free(). `listener` may be
// NULL. Any number of threads may call this at once: their requests share the model's steps and its cache.
DUNLIN_API char *dunlin_chat(DunlinModel *model, const char *request, DunlinListener *listener, void *context,
                             DunlinError *error);

#ifdef __cplusplus
}
#endif

#endif
