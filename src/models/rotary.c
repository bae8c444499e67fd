#include "models/rotary.h"

#include <math.h>
#include <string.h>

#define SCALING_TYPE KEY("rope_type", "rope.scaling.type")
#define FACTOR KEY("factor", "rope.scaling.factor")
#define ORIGINAL_CONTEXT KEY("original_max_position_embeddings", "rope.scaling.original_context_length")

static const double FULL_TURN = 2 * M_PI;

// Every scaling leaves the fast pairs alone, slows the slow ones by its factor, and blends those between.
static void slow_down(Rotary *rotary, int pair, double factor, double blend) {
    double share = fmin(fmax(blend, 0), 1);
    rotary->frequencies[pair] = (float)(rotary->frequencies[pair] * (1 - share + share / factor));
}

static double read_factor(Settings *settings) {
    return settings_number(settings, FACTOR, 1e-3, 1e6);
}

static int read_original_context(Settings *settings, const Rotary *rotary) {
    return settings_integer_or(settings, ORIGINAL_CONTEXT, rotary->context, 1, MAX_CONTEXT);
}

static void scale_linear(Settings *settings, Rotary *rotary) {
    double factor = read_factor(settings);
    for (int pair = 0; pair < rotary->pairs; pair++) {
        slow_down(rotary, pair, factor, 1);
    }
}

// Llama 3 blends by how often a pair turns within the original context.
static void scale_llama3(Settings *settings, Rotary *rotary) {
    double factor = read_factor(settings);
    double original = read_original_context(settings, rotary);
    double few_turns = settings_number(settings, KEY("low_freq_factor", NULL), 1e-3, 1e6);
    double many_turns = settings_number(settings, KEY("high_freq_factor", NULL), few_turns, 1e6);
    for (int pair = 0; pair < rotary->pairs; pair++) {
        double turns = original * rotary->frequencies[pair] / FULL_TURN;
        slow_down(rotary, pair, factor, (many_turns - turns) / fmax(many_turns - few_turns, 1e-9));
    }
}

typedef struct Yarn {
    double factor;
    double original; // the context
    double many_turns;
    double few_turns;
    bool truncates;
} Yarn;

static Yarn usual_yarn(double factor, double original) {
    return (Yarn){factor, original, .many_turns = 32, .few_turns = 1, .truncates = true};
}

// YaRN blends by the pair's index, between the pairs that turn many and few times in the original context.
static void apply_yarn(Yarn yarn, Rotary *rotary) {
    double first = rotary->pairs * log(yarn.original / (yarn.many_turns * FULL_TURN)) / log(rotary->theta);
    double last = rotary->pairs * log(yarn.original / (yarn.few_turns * FULL_TURN)) / log(rotary->theta);
    first = fmax(yarn.truncates ? floor(first) : first, 0);
    last = fmin(yarn.truncates ? ceil(last) : last, 2 * rotary->pairs - 1);
    for (int pair = 0; pair < rotary->pairs; pair++) {
        slow_down(rotary, pair, yarn.factor, (pair - first) / (last == first ? 1e-3 : last - first));
    }
    rotary->magnitude = (float)(1 + 0.1 * log(fmax(yarn.factor, 1)));
    rotary->context = (int)fmin(fmax(rotary->context, yarn.original * yarn.factor), MAX_CONTEXT);
}

void rotary_stretch(Rotary *rotary, int factor) {
    apply_yarn(usual_yarn(factor, rotary->context), rotary);
}

static void scale_yarn(Settings *settings, Rotary *rotary) {
    double factor = read_factor(settings);
    Yarn yarn = usual_yarn(factor, read_original_context(settings, rotary));
    yarn.many_turns = settings_number_or(settings, KEY("beta_fast", "rope.scaling.yarn_beta_fast"),
                                         yarn.many_turns, 1e-3, 1e6);
    yarn.few_turns = settings_number_or(settings, KEY("beta_slow", "rope.scaling.yarn_beta_slow"),
                                        yarn.few_turns, 1e-3, 1e6);
    yarn.truncates = settings_flag_or(settings, KEY("truncate", NULL), yarn.truncates);
    apply_yarn(yarn, rotary);

    Key other_magnitude = KEY("mscale_all_dim", "rope.scaling.yarn_log_multiplier");
    if (settings_number_or(settings, other_magnitude, 0, 0, 1e3) != 0) {
        settings_refuse(settings, other_magnitude, ERROR_UNSUPPORTED,
                        "asks for a kind of YaRN that Dunlin lacks");
    }
    Key magnitude = KEY("attention_factor", "rope.scaling.yarn_attn_factor");
    rotary->magnitude = (float)settings_number_or(settings, magnitude, rotary->magnitude, 1e-3, 1e3);
}

// Older files call the type `type`, and in GGUF a factor alone means linear.
static const char *read_type(Settings *settings) {
    const char *type = settings_has(settings, KEY(NULL, FACTOR.gguf)) ? "linear" : "default";
    type = settings_text_or(settings, KEY("type", NULL), type);
    return settings_text_or(settings, SCALING_TYPE, type);
}

static void scale(Settings *settings, const char *type, Rotary *rotary) {
    rotary->is_scaled = strcmp(type, "default") != 0 && strcmp(type, "none") != 0;
    bool is_proportional = strcmp(type, "proportional") == 0;
    if (strcmp(type, "linear") == 0 || (is_proportional && settings_has(settings, FACTOR))) {
        scale_linear(settings, rotary);
    } else if (strcmp(type, "llama3") == 0 && !settings->metadata) {
        scale_llama3(settings, rotary);
    } else if (strcmp(type, "yarn") == 0) {
        scale_yarn(settings, rotary);
    } else if (rotary->is_scaled && !is_proportional) {
        settings_refuse(settings, SCALING_TYPE, ERROR_UNSUPPORTED,
                        "is \"%.40s\", a rotary scaling that Dunlin lacks", type);
    }
}

static int read_pairs(Settings *settings, int head_size, double share) {
    Key key = KEY("partial_rotary_factor", "rope.dimension_count");
    int turned = (int)(head_size * settings_number_or(settings, KEY(key.json, NULL), share, 0, 1));
    turned = settings_integer_or(settings, KEY(NULL, key.gguf), turned, 0, head_size);
    if (turned == 0 || turned % 2 != 0) {
        settings_refuse(settings, key, ERROR_INVALID, "turns %d dimensions of a head, which are not pairs",
                        turned);
    }
    return turned / 2;
}

Rotary rotary_plain(int pairs, double theta) {
    Rotary rotary = {.pairs = pairs, .magnitude = 1, .theta = theta};
    for (int pair = 0; pair < pairs; pair++) {
        rotary.frequencies[pair] = (float)pow(theta, -(double)pair / pairs);
    }
    return rotary;
}

double rotary_read_theta(Settings *settings, Key key, double fallback) {
    return settings_number_or(settings, key, fallback, 2, 1e15);
}

void rotary_read(Settings *settings, int head_size, double share, Rotary *rotary) {
    const char *type = read_type(settings);
    double theta = rotary_read_theta(settings, KEY("rope_theta", "rope.freq_base"), 1e4);
    int turning = read_pairs(settings, head_size, share);
    // Gemma 4 pairs the whole head as if all of it turned, and then holds the slow pairs still.
    *rotary = rotary_plain(strcmp(type, "proportional") == 0 ? head_size / 2 : turning, theta);
    for (int pair = turning; pair < rotary->pairs; pair++) {
        rotary->frequencies[pair] = 0;
    }
    rotary->context =
        settings_integer(settings, KEY("max_position_embeddings", "context_length"), 1, MAX_CONTEXT);
    scale(settings, type, rotary);
}

void rotary_interleave_axes(Rotary *rotary, const int sections[POSITION_AXES]) {
    for (int pair = 0; pair < rotary->pairs; pair++) {
        int axis = pair % POSITION_AXES;
        rotary->axes[pair] = pair / POSITION_AXES < sections[axis] ? (float)axis : 0;
    }
}
