// Asks a model one question, and prints the reply as it comes.
//
//     cc ask.c $(pkg-config --cflags --libs dunlin) -o ask
//     ./ask HuggingFaceTB/SmolLM2-360M-Instruct
#include <dunlin.h>
#include <stdio.h>
#include <stdlib.h>

static const char REQUEST[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Why is the sky blue?\"}]}";

static bool print_piece(void *stream, DunlinPiece kind, const char *text, size_t length) {
    return kind != DUNLIN_PIECE_TEXT || (fwrite(text, 1, length, stream) == length && fflush(stream) == 0);
}

int main(int count, char **arguments) {
    DunlinError error = {.message = "name a model"};
    DunlinOptions options = {.size = sizeof options, .max_context = 2048};
    DunlinModel *model = count == 2 ? dunlin_open(arguments[1], &options, &error) : NULL;
    char *response = model != NULL ? dunlin_chat(model, REQUEST, print_piece, stdout, &error) : NULL;
    dunlin_close(model);
    if (response == NULL) {
        (void)fprintf(stderr, "ask: %s\n", error.message);
        return EXIT_FAILURE;
    }
    free(response);
    (void)putchar('\n');
    return EXIT_SUCCESS;
}
