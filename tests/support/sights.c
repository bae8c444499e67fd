#include "support/sights.h"

#include <string.h>

#include "base/numbers.h"
#include "support/testing.h"

static const double FRAMES_PER_SECOND = 2.5;

static Picture paint(int width, int height, int shade) {
    Error error;
    Picture picture;
    assert_succeeds(picture_create(width, height, &picture, &error), &error);
    for (int index = 0; index < width * height * PICTURE_CHANNELS; index++) {
        int x = index / PICTURE_CHANNELS % width;
        int y = index / PICTURE_CHANNELS / width;
        picture.pixels[index] =
            (uint8_t)(x * 7 + y * 13 + index % PICTURE_CHANNELS * 50 + x * y % 31 * 5 + shade);
    }
    return picture;
}

Medium *paint_medium(int width, int height, int frames, int shade) {
    Error error;
    Medium *medium = NULL;
    if (frames == 0) {
        Picture picture = paint(width, height, shade);
        medium = medium_from_picture(&picture, &error);
    } else {
        Picture *pictures = must_allocate((size_t)frames, sizeof *pictures);
        double *times = must_allocate((size_t)frames, sizeof *times);
        for (int frame = 0; frame < frames; frame++) {
            pictures[frame] = paint(width, height, shade + frame * 29);
            times[frame] = frame / FRAMES_PER_SECOND;
        }
        medium = medium_from_resized_frames(pictures, times, frames, width, height, &error);
    }
    assert_succeeds(medium, &error);
    return medium;
}

TokenList tokens_with_media(const Senses *senses, const Tokenizer *tokenizer, const char *text,
                            Medium *const *media, int count) {
    Error error;
    Buffer whole = {0};
    for (int index = 0; index < count; index++) {
        MediumLayout layout = {0};
        assert_succeeds(senses_lay_out(senses, media[index], &layout, &error), &error);
        const char *placeholder =
            senses_find(senses, media[index]->kind, &error)->placeholders[media[index]->kind];
        const char *place = strstr(text, placeholder);
        assert_non_null(place);
        buffer_append(&whole, text, (size_t)(place - text));
        buffer_append_text(&whole, buffer_text(&layout.text));
        text = place + strlen(placeholder);
        layout_free(&layout);
    }
    buffer_append_text(&whole, text);
    TokenList tokens = {0};
    assert_succeeds(
        tokenizer_encode(tokenizer, whole.data, whole.length, (EncodeOptions){0}, &tokens, &error), &error);
    buffer_free(&whole);
    return tokens;
}

int write_medium_tokens(const Engine *engine, Medium *medium, int32_t *tokens) {
    Error error;
    const Sense *sense = senses_find(engine_senses(engine), medium->kind, &error);
    assert_succeeds(sense, &error);
    TokenList list = tokens_with_media(engine_senses(engine), engine_tokenizer(engine),
                                       sense->placeholders[medium->kind], &medium, 1);
    int count = list.count;
    memcpy(tokens, list.ids, (size_t)count * sizeof *tokens);
    tokens[count] = 1;
    token_list_free(&list);
    return count + 1;
}

int64_t encoded_count(Engine *engine) {
    EngineStatus status;
    engine_status(engine, &status);
    return status.totals.encoded_media;
}
