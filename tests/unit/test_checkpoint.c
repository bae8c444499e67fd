// Metadata and lookups; then every truncation and many seeded mutations of a file of each format. A damaged
// file must be refused in one line that names it, or else be safe to read to its last byte.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/random.h"
#include "support/testing.h"
#include "weights/gguf_writer.h"
#include "weights/seeded.h"

enum {
    MUTATIONS = 4000,
    SMALLEST_PAGE = 4096,
};

static char folder[] = "/tmp/dunlin-test-XXXXXX";
static char gguf_path[64];
static char safetensors_path[64];
static char config_path[64];

static void write_bytes(const char *path, const void *bytes, size_t size) {
    // Truncating a file that was just written makes some file systems flush it.
    unlink(path);
    FILE *stream = fopen(path, "wb");
    if (stream == NULL) {
        fail_test("cannot write %s", path);
    }
    assert_int_equal(fwrite(bytes, 1, size, stream), size);
    assert_int_equal(fclose(stream), 0);
}

static bool fill(void *context, const GgufPiece *piece, int worker, void *bytes, Error *error) {
    (void)context;
    (void)worker;
    (void)error;
    static const WeightType TYPES[] = {WEIGHT_Q4_K, WEIGHT_BF16, WEIGHT_F32};
    seeded_fill(TYPES[piece->tensor], (size_t)piece->row_count * 256, 1, 1, bytes);
    return true;
}

static void write_gguf(void) {
    GgufWriter writer = {0};
    gguf_put_integer(&writer, "general.alignment", GGUF_U32, GGUF_ALIGNMENT);
    gguf_put_integer(&writer, "split.count", GGUF_U16, 1);
    gguf_put_integer(&writer, "negative", GGUF_I8, -3);
    gguf_put_integer(&writer, "huge", GGUF_U64, -1);
    gguf_put_integer(&writer, "flag", GGUF_BOOL, true);
    gguf_put_float(&writer, "float", 0.25F);
    gguf_put_text(&writer, "text", "dunlin");
    gguf_put_array(&writer, "strings", GGUF_STRING, 2);
    gguf_put_text_item(&writer, "");
    gguf_put_text_item(&writer, "knot");
    gguf_put_array(&writer, "integers", GGUF_I16, 2);
    gguf_put_integer_item(&writer, GGUF_I16, -300);
    gguf_put_integer_item(&writer, GGUF_I16, 300);
    gguf_put_tensor(&writer, "token_embd.weight", WEIGHT_Q4_K, 2, (int[]){2, 256});
    gguf_put_tensor(&writer, "output.weight", WEIGHT_BF16, 2, (int[]){1, 256});
    gguf_put_tensor(&writer, "norm", WEIGHT_F32, 1, (int[]){256});
    Error error;
    assert_succeeds(gguf_write_file(&writer, &(GgufSource){.fill = fill}, gguf_path, false, &error), &error);
    gguf_writer_free(&writer);
}

static void write_safetensors(void) {
    static const char CONFIG[] = "{\"quantization\":{\"bits\":4,\"group_size\":64}}";
    static const char HEADER[] =
        "{\"lm_head.weight\":{\"dtype\":\"F16\",\"shape\":[2,32],\"data_offsets\":[0,128]},"
        "\"a.weight\":{\"dtype\":\"U32\",\"shape\":[2,8],\"data_offsets\":[128,192]},"
        "\"a.scales\":{\"dtype\":\"BF16\",\"shape\":[2,1],\"data_offsets\":[192,196]},"
        "\"a.biases\":{\"dtype\":\"BF16\",\"shape\":[2,1],\"data_offsets\":[196,200]}}";
    size_t header_size = sizeof HEADER - 1;
    uint8_t bytes[8 + sizeof HEADER - 1 + 200] = {(uint8_t)header_size, (uint8_t)(header_size >> 8)};
    memcpy(bytes + 8, HEADER, header_size);
    write_bytes(safetensors_path, bytes, sizeof bytes);
    write_bytes(config_path, CONFIG, strlen(CONFIG));
}

static Checkpoint *open_gguf(void) {
    Error error;
    write_gguf();
    Checkpoint *checkpoint = checkpoint_open(gguf_path, NULL, &error);
    assert_succeeds(checkpoint, &error);
    return checkpoint;
}

static void values_come_back(void **state) {
    (void)state;
    Checkpoint *checkpoint = open_gguf();
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    Error error;
    int64_t integer = 0;
    double number = 0;
    bool flag = false;
    assert_true(metadata_integer(metadata, "negative", &integer, &error) && integer == -3);
    assert_true(metadata_number(metadata, "negative", &number, &error) && number == -3);
    assert_true(metadata_number(metadata, "float", &number, &error) && number == 0.25);
    assert_true(metadata_flag(metadata, "flag", &flag, &error) && flag);
    assert_string_equal(metadata_text(metadata, "text", &error), "dunlin");

    int count = 0;
    MetadataString *strings = metadata_strings(metadata, "strings", &count, &error);
    assert_succeeds(strings, &error);
    assert_true(count == 2 && strings[0].length == 0 && strings[1].length == 4);
    assert_memory_equal(strings[1].bytes, "knot", 4);
    free(strings);
    int64_t *integers = metadata_integers(metadata, "integers", &count, &error);
    assert_succeeds(integers, &error);
    assert_true(count == 2 && integers[0] == -300 && integers[1] == 300);
    free(integers);

    assert_string_equal(checkpoint_folder(checkpoint), folder);
    assert_int_equal(checkpoint_file_count(checkpoint), 1);
    assert_string_equal(checkpoint_file_path(checkpoint, 0), gguf_path);
    assert_int_equal(checkpoint_size(checkpoint), 2 * 144 + 512 + 1024);
    checkpoint_close(checkpoint);
}

static void failed_lookups_name_the_key_or_tensor(void **state) {
    (void)state;
    Checkpoint *checkpoint = open_gguf();
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    Error error;
    int64_t integer = 0;
    assert_false(metadata_integer(metadata, "absent", &integer, &error));
    assert_int_equal(error.kind, ERROR_NOT_FOUND);
    assert_false(metadata_integer(metadata, "integers", &integer, &error));
    assert_message_has(&error, "key integers must be an integer");
    assert_false(metadata_integer(metadata, "huge", &integer, &error));
    assert_message_has(&error, "key huge is too large");
    assert_null(checkpoint_matrix(checkpoint, "absent", 1, 1, &error));
    assert_message_has(&error, "tensor absent is missing");
    assert_null(checkpoint_matrix(checkpoint, "token_embd.weight", 256, 2, &error));
    assert_message_has(&error, "token_embd.weight is 2 x 256");
    assert_null(checkpoint_floats(checkpoint, "norm", 255, &error));
    assert_message_has(&error, "norm has 256 values");
    checkpoint_close(checkpoint);
}

static void read_everything(const Checkpoint *checkpoint) {
    static const char *const KEYS[] = {"negative", "huge", "flag", "float", "text", "strings", "integers"};
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    Error error;
    for (size_t index = 0; metadata != NULL && index < COUNT_OF(KEYS); index++) {
        metadata_number(metadata, KEYS[index], &(double){0}, &error);
        metadata_flag(metadata, KEYS[index], &(bool){0}, &error);
        metadata_text(metadata, KEYS[index], &error);
        free(metadata_strings(metadata, KEYS[index], &(int){0}, &error));
        free(metadata_integers(metadata, KEYS[index], &(int){0}, &error));
    }
    for (int index = 0; index < checkpoint_tensor_count(checkpoint); index++) {
        const Tensor *tensor = checkpoint_tensor(checkpoint, index);
        int count = tensor->weights.rows * tensor->weights.columns;
        float *values = checkpoint_floats(checkpoint, tensor->name, count, &error);
        assert_true((values == NULL) == (tensor->foreign_type != NULL));
        free(values);
    }
}

// Sanitizers do not watch mapped files, so the extents are checked here.
static void assert_within_file(const Checkpoint *checkpoint, size_t file_size) {
    assert_true(file_size <= SMALLEST_PAGE);
    for (int index = 0; index < checkpoint_tensor_count(checkpoint); index++) {
        const Weights *weights = &checkpoint_tensor(checkpoint, index)->weights;
        size_t size = weight_bytes(weights->type, (size_t)weights->rows * (size_t)weights->columns);
        assert_true((uintptr_t)weights->data % SMALLEST_PAGE + size <= file_size);
    }
}

static bool opens(const char *model, const char *file, const void *bytes, size_t size) {
    write_bytes(file, bytes, size);
    Error error = {0};
    Checkpoint *checkpoint = checkpoint_open(model, NULL, &error);
    if (checkpoint == NULL) {
        assert_true(text_starts_with(error.message, folder));
        assert_message_has(&error, ": ");
        assert_null(strchr(error.message, '\n'));
        assert_int_not_equal(error.kind, ERROR_MEMORY);
        return false;
    }
    assert_within_file(checkpoint, size);
    read_everything(checkpoint);
    checkpoint_close(checkpoint);
    return true;
}

static void mutate(uint8_t *bytes, int header_size, Random *random) {
    static const uint64_t EDGES[] = {0, 1, 9, INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX, UINT64_MAX - 31};
    uint8_t *at = bytes + random_below(random, header_size);
    switch (random_below(random, 4)) {
    case 0:
        *at ^= (uint8_t)(1 << random_below(random, 8));
        break;
    case 1:
        *at = (uint8_t)random_below(random, 44);
        break;
    case 2:
        *at = (uint8_t)('0' + random_below(random, 10));
        break;
    default:
        memcpy(at, &EDGES[random_below(random, COUNT_OF(EDGES))], random_below(random, 2) == 0 ? 4 : 8);
    }
}

static void damage(const char *model, const char *file, int data_size) {
    Error error;
    Buffer whole = {0};
    assert_succeeds(file_read(file, &whole, &error), &error);
    assert_true(opens(model, file, whole.data, whole.length));
    for (size_t size = 0; size < whole.length; size++) {
        assert_false(opens(model, file, whole.data, size));
    }
    Random random = {11};
    uint8_t *bytes = must_allocate(whole.length, 1);
    int opened = 0;
    for (int round = 0; round < MUTATIONS; round++) {
        memcpy(bytes, whole.data, whole.length);
        for (int change = 0; change <= round % 2; change++) {
            mutate(bytes, (int)whole.length - data_size, &random);
        }
        opened += opens(model, file, bytes, whole.length);
    }
    // Both outcomes must have been exercised.
    assert_in_range(opened, MUTATIONS / 100, MUTATIONS - MUTATIONS / 100);
    free(bytes);
    buffer_free(&whole);
}

static void damaged_gguf_files(void **state) {
    (void)state;
    write_gguf();
    damage(gguf_path, gguf_path, 2 * 144 + 512 + 1024);
}

static void damaged_safetensors_files(void **state) {
    (void)state;
    write_safetensors();
    damage(folder, safetensors_path, 200);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back),
        cmocka_unit_test(failed_lookups_name_the_key_or_tensor),
        cmocka_unit_test(damaged_gguf_files),
        cmocka_unit_test(damaged_safetensors_files),
    };
    if (mkdtemp(folder) == NULL) {
        return EXIT_FAILURE;
    }
    (void)snprintf(gguf_path, sizeof gguf_path, "%s/model.gguf", folder);
    (void)snprintf(safetensors_path, sizeof safetensors_path, "%s/model.safetensors", folder);
    (void)snprintf(config_path, sizeof config_path, "%s/config.json", folder);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(gguf_path);
    unlink(safetensors_path);
    unlink(config_path);
    rmdir(folder);
    return failures;
}
