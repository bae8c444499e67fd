#include "cli/compare/compare.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "cli/background/instance.h"
#include "cli/compare/contest.h"
#include "cli/terminal.h"
#include "hub/environment.h"
#include "server/access.h"

const Flag compare_flags[] = {
    {"--prompts", "FILE", "your own prompts, one a line, in place of the usual ones", flag_read_text,
     .offset = offsetof(CompareOptions, prompts)},
    {"--quality", "FILE", "score the answers to these questions (JSON lines), in place of timing",
     flag_read_text, .offset = offsetof(CompareOptions, quality)},
    {"--max-tokens", "N", "the most in a reply (default: 256, or 8192 with --quality)", flag_read_int,
     .offset = offsetof(CompareOptions, max_tokens), .minimum = 2, .maximum = 1 << 20},
    {"--output", "FOLDER", "also write report.md, report.json and report.svg there", flag_read_text,
     .offset = offsetof(CompareOptions, output)},
    {"--api-key", "KEY", "of the first server (default: $DUNLIN_API_KEY)", flag_read_text,
     .offset = offsetof(CompareOptions, key)},
    {"--peer-key", "KEY", "of the others; those that 'dunlin ps' shows need none", flag_read_text,
     .offset = offsetof(CompareOptions, peer_key)},
    {0},
};

static const char *after_name(const char *word) {
    const char *end = word + strcspn(word, "=:");
    return *end == '=' ? end + 1 : word;
}

bool compare_names_server(const char *word) {
    return text_starts_with(after_name(word), "http://") || text_starts_with(after_name(word), "https://");
}

static void cut_ending(char *text, const char *ending) {
    if (text_ends_with(text, ending)) {
        text[strlen(text) - strlen(ending)] = '\0';
    }
}

static bool parse_rival(const char *word, Rival *rival, Error *error) {
    if (!compare_names_server(word)) {
        return error_set(error, ERROR_INVALID, "'%s' is not a server: write [NAME=]http://HOST:PORT[#MODEL]",
                         word);
    }
    rival->text = text_format(error, "%s", word);
    if (rival->text == NULL) {
        return false;
    }
    char *url = rival->text + (after_name(word) - word);
    char *mark = strchr(url, '#');
    if (mark != NULL) {
        *mark = '\0';
        rival->model = mark + 1;
    }
    cut_ending(url, "/");
    cut_ending(url, "/v1");
    rival->client.url = url;
    rival->name = strstr(url, "//") + 2;
    if (url != rival->text) {
        url[-1] = '\0';
        rival->name = rival->text;
    }
    return true;
}

// 0 for a server on another machine.
static int find_local_port(const char *url) {
    CURLU *parts = curl_url();
    char *host = NULL;
    char *port = NULL;
    bool is_here = parts != NULL && curl_url_set(parts, CURLUPART_URL, url, 0) == CURLUE_OK &&
                   curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
                   curl_url_get(parts, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                   (access_is_loopback(host) || strcmp(host, "[::1]") == 0);
    int number = is_here ? (int)strtol(port, NULL, 10) : 0;
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parts);
    return number;
}

static bool is_own(const char *url) {
    int port = find_local_port(url);
    Instances own = {0};
    bool found = false;
    // Whoever cannot look into the home has no servers there.
    (void)instances_list(&own, &(Error){0});
    for (int index = 0; index < own.count; index++) {
        found |= own.items[index].port == port || strcmp(own.items[index].url, url) == 0;
    }
    instances_free(&own);
    return found;
}

// The home's key is for the home's servers alone, wherever they stand in the list.
static bool choose_key(const CompareOptions *options, bool is_first, Rival *rival, Error *error) {
    const char *given = is_first ? options->key : options->peer_key;
    if (is_own(rival->client.url)) {
        given = is_first ? given : NULL;
    } else {
        rival->client.key_flag = is_first ? "--api-key" : "--peer-key";
        given = given == NULL && is_first ? environment_text("DUNLIN_API_KEY") : given;
        given = given != NULL ? given : "none";
    }
    bool found = key_find(given, &rival->key, error);
    rival->client.key = rival->key.text;
    return found;
}

static bool measure(Contest *contest, const CompareOptions *options, Error *error) {
    const char *path = options->quality != NULL ? options->quality : options->prompts;
    Json *questions = path != NULL ? questions_read(path, error) : NULL;
    bool measured = (path == NULL || questions != NULL) &&
                    (options->quality != NULL ? contest_score : contest_time)(contest, questions, error);
    json_object_put(questions);
    for (Rival *rival = contest->rivals; measured && rival < contest->rivals + contest->rival_count;
         rival++) {
        int port = find_local_port(rival->client.url);
        rival->peak_memory = port != 0 ? machine_listener_peak(port) : 0;
    }
    return measured;
}

// To a file in `folder`, or without one to the standard output.
static bool publish(const Contest *contest, void (*write)(const Contest *, Buffer *), const char *folder,
                    const char *name, Error *error) {
    Buffer text = {0};
    write(contest, &text);
    char *path = folder != NULL ? text_format(error, "%s/%s", folder, name) : NULL;
    bool published =
        buffer_check(&text, error) &&
        (folder == NULL ? terminal_write(stdout, text.data, text.length, error)
                        : path != NULL && file_replace(path, text.data, text.length, 0644, error));
    free(path);
    buffer_free(&text);
    return published;
}

static bool publish_all(const Contest *contest, const char *folder, bool as_json, Error *error) {
    return publish(contest, as_json ? contest_write_json : contest_write_table, NULL, NULL, error) &&
           (folder == NULL || (publish(contest, contest_write_table, folder, "report.md", error) &&
                               publish(contest, contest_write_json, folder, "report.json", error) &&
                               publish(contest, contest_write_chart, folder, "report.svg", error)));
}

// The rows before one that fails are still reported.
static bool run_contest(Contest *contest, const CompareOptions *options, bool as_json, Error *error) {
    if (options->quality != NULL && options->prompts != NULL) {
        return error_set(error, ERROR_INVALID, "give either --prompts or --quality");
    }
    if (options->output != NULL && !folder_create(options->output, 0755, error)) {
        return false;
    }
    bool measured = measure(contest, options, error);
    return contest->row_count > 0 && publish_all(contest, options->output, as_json, error) && measured;
}

bool compare_run(const CompareOptions *options, Operands *servers, int rounds, bool as_json, Error *error) {
    if (servers->count > MOST_RIVALS) {
        return error_set(error, ERROR_INVALID, "at most %d servers at a time", MOST_RIVALS);
    }
    Contest *contest = memory_allocate(1, sizeof *contest, error);
    if (contest == NULL) {
        return false;
    }
    int usual_tokens = options->quality != NULL ? 8192 : 256;
    contest->max_tokens = options->max_tokens > 0 ? options->max_tokens : usual_tokens;
    contest->rounds = rounds;
    bool is_sound = true;
    while (is_sound && servers->count > 0) {
        Rival *rival = &contest->rivals[contest->rival_count++];
        is_sound = parse_rival(operands_take(servers), rival, error) &&
                   choose_key(options, rival == contest->rivals, rival, error);
    }
    is_sound = is_sound && run_contest(contest, options, as_json, error);
    for (int index = 0; index < contest->rival_count; index++) {
        free(contest->rivals[index].text);
        key_free(&contest->rivals[index].key);
    }
    free(contest);
    return is_sound;
}
