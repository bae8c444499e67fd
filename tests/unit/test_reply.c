#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/utf8.h"
#include "chat/reply.h"

#define XML(name, arguments) "<tool_call>\n<function=" name ">\n" arguments "</function>\n</tool_call>"
#define ARGUMENT(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define HERMES(object) "<tool_call>\n" object "\n</tool_call>"
#define MARK "<|\"|>"
#define GEMMA(arguments) "<|tool_call>call:read{" arguments "}<tool_call|>"
#define READ_GEMMA GEMMA("path:" MARK "a" MARK)
#define READ_XML XML("read", ARGUMENT("path", "a"))
#define READ_JSON "{\"name\": \"read\", \"arguments\": {\"path\":\"a\"}}"
#define READ_EVENTS "[call]read[arguments]{\"path\":\"a\"}[end]"

static const char TOOLS[] =
    "[{\"function\":{\"name\":\"read\",\"parameters\":{\"properties\":{"
    "\"path\":{\"type\":\"string\"},\"count\":{\"type\":\"integer\"},\"all\":{\"type\":\"boolean\"},"
    "\"note\":{\"type\":[\"string\",\"null\"]},\"mode\":{\"enum\":[\"1\",\"2\"]},"
    "\"size\":{\"anyOf\":[{\"type\":\"string\"},{\"type\":\"number\"}]},"
    "\"range\":{\"$ref\":\"#/$defs/Range\"},\"id\":{\"allOf\":[{\"$ref\":\"#/$defs/Id\"}]},"
    "\"cycle\":{\"$ref\":\"#/$defs/Cycle\"}},"
    "\"$defs\":{\"Range\":{\"type\":\"object\"},\"Id\":{\"type\":\"string\"},"
    "\"Cycle\":{\"anyOf\":[{\"$ref\":\"#/$defs/Cycle\"},{\"$ref\":\"#/$defs/Cycle\"}]}}}}}]";

static Json *tools;

typedef struct Case {
    ReplyForm form;
    const char *reply;
    const char *events; // neighbours of one kind are joined
    const char *stops[3];
} Case;

typedef struct Transcript {
    Buffer events;
    Buffer arguments; // of the last call
    int last_kind;
    int starts;
    int ends;
} Transcript;

static void assert_is_object(const Buffer *text) {
    Error error;
    Json *value = NULL;
    assert_succeeds(json_parse(buffer_text(text), text->length, &value, &error), &error);
    assert_true(json_object_is_type(value, json_type_object));
    json_object_put(value);
}

// Also checks what the header promises of every event.
static void record(void *context, const ReplyEvent *event) {
    static const char *const LABELS[] = {"[thinking]", "[text]", "[call]", "[arguments]", "[end]"};
    Transcript *transcript = context;
    assert_true(utf8_is_valid(event->text, event->length));
    assert_int_equal(event->text[event->length], '\0');
    assert_int_equal(event->length == 0, event->kind == REPLY_CALL_END);
    if (event->kind == REPLY_CALL_START) {
        buffer_truncate(&transcript->arguments, 0);
        assert_int_equal(event->call, transcript->starts++);
    } else if (event->kind == REPLY_CALL_ARGUMENTS || event->kind == REPLY_CALL_END) {
        assert_true(transcript->last_kind == REPLY_CALL_START ||
                    transcript->last_kind == REPLY_CALL_ARGUMENTS);
        assert_int_equal(event->call, transcript->starts - 1);
        buffer_append(&transcript->arguments, event->text, event->length);
    }
    if (event->kind == REPLY_CALL_END) {
        assert_is_object(&transcript->arguments);
        transcript->ends++;
    }
    if ((int)event->kind != transcript->last_kind) {
        buffer_append_text(&transcript->events, LABELS[event->kind]);
    }
    buffer_append(&transcript->events, event->text, event->length);
    transcript->last_kind = (int)event->kind;
}

// Feeds pieces of 1 to `longest` bytes, or all at once if that is 0. The caller frees the events.
static char *parse(const Case *one, Random *random, int longest, bool finishes) {
    Transcript transcript = {.last_kind = -1};
    ReplyOptions options = {
        .form = one->form, .tools = tools, .stops = one->stops, .sink = record, .context = &transcript};
    while (options.stop_count < (int)COUNT_OF(one->stops) && one->stops[options.stop_count] != NULL) {
        options.stop_count++;
    }
    Error error;
    ReplyParser *parser = reply_parser_create(&options, &error);
    assert_succeeds(parser, &error);
    for (size_t at = 0, length = strlen(one->reply); at < length;) {
        size_t size = longest == 0 ? length : 1 + (size_t)random_below(random, longest);
        size = size < length - at ? size : length - at;
        assert_succeeds(reply_parser_feed(parser, one->reply + at, size, &error), &error);
        at += size;
    }
    assert_succeeds(!finishes || reply_parser_finish(parser, &error), &error);
    assert_int_equal(reply_parser_call_count(parser), transcript.ends);
    if (reply_parser_stop(parser) >= 0) {
        buffer_printf(&transcript.events, "[stop %d]", reply_parser_stop(parser));
    }
    reply_parser_free(parser);
    buffer_free(&transcript.arguments);
    return buffer_release(&transcript.events, &error);
}

static void check(const Case *cases, size_t count, bool finishes) {
    Random random = {1};
    for (size_t i = 0; i < count; i++) {
        for (int longest = 0; longest < 12; longest++) {
            char *events = parse(&cases[i], &random, longest, finishes);
            if (strcmp(events, cases[i].events) != 0) {
                fail_test("in pieces of up to %d bytes:\n%s\ngave:\n%s\nand not:\n%s", longest,
                          cases[i].reply, events, cases[i].events);
            }
            free(events);
        }
    }
}

// clang-format off
#define RAW {THINKING_NEVER, CALL_FORM_NONE, STYLE_THINK}
#define MAY_THINK {THINKING_POSSIBLE, CALL_FORM_NONE, STYLE_THINK}
#define THINKS_XML {THINKING_OPEN, CALL_FORM_XML, STYLE_THINK}
#define THINKS_HERMES {THINKING_OPEN, CALL_FORM_HERMES, STYLE_THINK}
#define IN_XML {THINKING_NEVER, CALL_FORM_XML, STYLE_THINK}
#define IN_HERMES {THINKING_NEVER, CALL_FORM_HERMES, STYLE_THINK}
#define IN_LLAMA {THINKING_NEVER, CALL_FORM_LLAMA, STYLE_THINK}
#define IN_GEMMA {THINKING_POSSIBLE, CALL_FORM_GEMMA, STYLE_CHANNEL}
#define THINKS_GEMMA {THINKING_OPEN, CALL_FORM_GEMMA, STYLE_CHANNEL}

static const Case TEXT_CASES[] = {
    {RAW, "", "", {0}},
    {RAW, " <think>é日🙂</think>" READ_XML "\n", "[text] <think>é日🙂</think>" READ_XML "\n", {0}},
    {RAW, "a\xff" "b\xe6\x97" "c\xf0\x9f", "[text]a\ufffdb\ufffd\ufffdc\ufffd\ufffd", {0}},
    {RAW, "ok END!more", "[text]ok [stop 0]", {"END!"}},
    {RAW, "ok END", "[text]ok END", {"END!", ""}},
    {RAW, "aaab", "[text]a[stop 0]", {"aab"}},
    {RAW, "abcd", "[text]a[stop 1]", {"abcd", "bc"}},
    {RAW, "abcd", "[stop 1]", {"bc", "abc"}},
    {RAW, "日本語", "[text]日[stop 0]", {"本"}},
    {MAY_THINK, "\n<think>\n a < b \n</think>\n\nc \n", "[thinking]a < b[text]c \n", {0}},
    {MAY_THINK, "<think>\n\n</think>\n\nc", "[text]c", {0}},
    {MAY_THINK, " <thin", "[text] <thin", {0}},
    {MAY_THINK, "a <think>b</think>", "[text]a <think>b</think>", {0}},
    {THINKS_XML, "a\n</think>\n\nb </think>", "[thinking]a[text]b </think>", {0}},
    {THINKS_XML, "a </thi", "[thinking]a </thi", {0}},
    {THINKS_XML, "a STOP</think>b", "[thinking]a [stop 0]", {"STOP"}},
};

static const Case XML_CASES[] = {
    {IN_XML, "Sure.\n\n" READ_XML "\n" READ_XML "\n", "[text]Sure." READ_EVENTS READ_EVENTS, {0}},
    {IN_XML, XML("other", "") "\nDone.", "[call]other[arguments]{}[end][text]Done.", {0}},
    {IN_XML, "Use <tool_call> tags. ", "[text]Use <tool_call> tags. ", {0}},
    {IN_XML, XML("read", ARGUMENT("path", "    x = 1\n\ty = \"\\\x01\"\n")),
     "[call]read[arguments]{\"path\":\"    x = 1\\n\\ty = \\\"\\\\\\u0001\\\"\\n\"}[end]", {0}},
    {IN_XML, XML("read", ARGUMENT("path", "f('</parameter> and </tool_call>')\n"
                                         "</parameter>\n'</parameter></function>'")),
     "[call]read[arguments]{\"path\":\"f('</parameter> and </tool_call>')\\n"
     "</parameter>\\n'</parameter></function>'\"}[end]", {0}},
    {IN_XML, XML("read", ARGUMENT("path", "") "<parameter=id>\n</parameter>\n<parameter=mode>1</parameter>"),
     "[call]read[arguments]{\"path\":\"\",\"id\":\"\",\"mode\":\"1\"}[end]", {0}},
    {IN_XML, XML("read", ARGUMENT("path", "12") ARGUMENT("count", " 12 ")
                         ARGUMENT("all", "True") ARGUMENT("id", "7")),
     "[call]read[arguments]{\"path\":\"12\",\"count\":12,\"all\":true,\"id\":\"7\"}[end]", {0}},
    {IN_XML, XML("read", ARGUMENT("range", "{\"to\":9}") ARGUMENT("cycle", "[1]")
                         ARGUMENT("count", "many")),
     "[call]read[arguments]{\"range\":{\"to\":9},\"cycle\":[1],\"count\":\"many\"}[end]", {0}},
    {IN_XML, XML("read", ARGUMENT("note", "None") ARGUMENT("size", "1.5")) XML("read", ARGUMENT("note", "5")),
     "[call]read[arguments]{\"note\":null,\"size\":1.5}[end][call]read[arguments]{\"note\":\"5\"}[end]", {0}},
    {IN_XML, "<tool_call>\n<function=read>\n<parameter=path>\nhalf\n</param",
     "[call]read[arguments]{\"path\":\"half", {0}},
    {IN_XML, "<tool_call>\n<function=read>\nlost", "[call]read[arguments]{[text]lost", {0}},
    {THINKS_XML, "a\n</think>\n\n" READ_XML, "[thinking]a" READ_EVENTS, {0}},
    {THINKS_XML, "a\n" READ_XML, "[thinking]a" READ_EVENTS, {0}},
    {THINKS_XML, "a\n" READ_XML "\n" READ_XML "\n</think>\n", "[thinking]a" READ_EVENTS READ_EVENTS, {0}},
    {THINKS_XML, "a\n" READ_XML "\nNo.\n</think>\n\nb", "[thinking]a\n" READ_XML "\nNo.[text]b", {0}},
    {THINKS_XML, READ_XML "\n</think>\n\n" READ_XML, "[thinking]" READ_XML READ_EVENTS, {0}},
    {THINKS_XML, "<tool_call><function=read> or so</think>b",
     "[thinking]<tool_call><function=read> or so[text]b", {0}},
    {THINKS_XML, XML("other", ""), "[thinking]" XML("other", ""), {0}},
};

static const Case JSON_CASES[] = {
    {IN_HERMES, "Sure.\n" HERMES(READ_JSON) "\n" HERMES(READ_JSON),
     "[text]Sure." READ_EVENTS READ_EVENTS, {0}},
    {IN_HERMES, "<tool_call>[" READ_JSON ", " READ_JSON "]</tool_call>", READ_EVENTS READ_EVENTS, {0}},
    {IN_HERMES, HERMES("{\"arguments\": {\"path\": \"a\"}, \"name\": \"read\"}"), READ_EVENTS, {0}},
    {IN_HERMES, HERMES("{\"name\": \"read\", \"arguments\": \"{\\\"path\\\": \\\"a\\\"}\"}"),
     READ_EVENTS, {0}},
    {IN_HERMES, HERMES("{\"name\": \"read\"}"), "[call]read[arguments]{}[end]", {0}},
    {IN_HERMES, HERMES("{\"name\":\"read\",\"arguments\":{\"path\":\"}\\\"\n</tool_call>\"},\"id\":{}}") "b",
     "[call]read[arguments]{\"path\":\"}\\\"\\n</tool_call>\"}[end][text]b", {0}},
    {IN_HERMES, HERMES("{\"name\":\"read\",\"arguments\":{path: 1}}"), "[call]read[arguments]{path: 1}", {0}},
    {IN_HERMES, "<tool_call>{\"name\":\"read\",\"arguments\":{\"pa", "[call]read[arguments]{\"pa", {0}},
    {IN_HERMES, HERMES("{\"name\": 5}"), "[text]" HERMES("{\"name\": 5}"), {0}},
    {THINKS_HERMES, "a\n" HERMES(READ_JSON) "</think>", "[thinking]a" READ_EVENTS, {0}},
    {IN_LLAMA, "{\"name\": \"read\", \"parameters\": {\"path\":\"a\"}}", READ_EVENTS, {0}},
    {IN_LLAMA, "<|python_tag|>" READ_JSON "; " READ_JSON, READ_EVENTS READ_EVENTS, {0}},
    {IN_LLAMA, "{\"type\": \"function\", \"name\": \"read\", \"parameters\": {\"path\": \"a\"}}",
     READ_EVENTS, {0}},
    {IN_LLAMA, "{\"name\": \"Ada\", \"age\": 36}", "[text]{\"name\": \"Ada\", \"age\": 36}", {0}},
    {IN_LLAMA, "Like " READ_JSON, "[text]Like " READ_JSON, {0}},
};

static const Case GEMMA_CASES[] = {
    {IN_GEMMA, "<|channel>thought\na <b>\n<channel|>c", "[thinking]a <b>[text]c", {0}},
    {IN_GEMMA, "<|channel>thought\n<channel|>c", "[text]c", {0}},
    {IN_GEMMA, "<|channel>\n<channel|>c", "[text]c", {0}},
    {IN_GEMMA, "<think>a</think>" READ_XML, "[text]<think>a</think>" READ_XML, {0}},
    {THINKS_GEMMA, "thought of it<channel|>" READ_GEMMA, "[thinking]thought of it" READ_EVENTS, {0}},
    {THINKS_GEMMA, "a\n" READ_GEMMA, "[thinking]a" READ_EVENTS, {0}},
    {THINKS_GEMMA, READ_GEMMA " or not<channel|>b", "[thinking]" READ_GEMMA " or not[text]b", {0}},
    {IN_GEMMA, "Sure. " READ_GEMMA READ_GEMMA, "[text]Sure." READ_EVENTS READ_EVENTS, {0}},
    {IN_GEMMA, GEMMA(""), "[call]read[arguments]{}[end]", {0}},
    {IN_GEMMA, GEMMA("path:" MARK " \"a\\\n}<tool_call|><|" MARK),
     "[call]read[arguments]{\"path\":\" \\\"a\\\\\\n}<tool_call|><|\"}[end]", {0}},
    {IN_GEMMA, GEMMA("all:true,count:-1.5e3,note:None,range:{path:7,to b:[1,{x:null},[]," MARK MARK "]}"),
     "[call]read[arguments]{\"all\":true,\"count\":-1.5e3,\"note\":null,"
     "\"range\":{\"path\":7,\"to b\":[1,{\"x\":null},[],\"\"]}}[end]", {0}},
    {IN_GEMMA, GEMMA(" path : 12 , " MARK "a:b" MARK ": \"c\\\", }\" "),
     "[call]read[arguments]{\"path\":\"12\",\"a:b\":\"c\\\", }\"}[end]", {0}},
    {IN_GEMMA, GEMMA("path:,") "b", "[call]read[arguments]{\"path\":,}[text]b", {0}},
    {IN_GEMMA, GEMMA("range:[1") "b", "[call]read[arguments]{\"range\":[1}[text]b", {0}},
    {IN_GEMMA, "<|tool_call>call:read{path:" MARK "ab", "[call]read[arguments]{\"path\":\"ab", {0}},
    {IN_GEMMA, "<|tool_call>call:read{count:12", "[call]read[arguments]{\"count\":", {0}},
};

// What has come out before the reply ends.
static const Case UNFINISHED_CASES[] = {
    {RAW, "a \xe6\x97", "[text]a ", {0}},
    {RAW, "a EN", "[text]a ", {"END"}},
    {MAY_THINK, "<think>a b", "[thinking]a b", {0}},
    {IN_XML, "a <b> <tool", "[text]a <b>", {0}},
    {IN_XML, "<tool_call>\n<function=read>\n<parameter=path>\nab",
     "[call]read[arguments]{\"path\":\"ab", {0}},
    {IN_HERMES, "<tool_call>\n{\"name\": \"read\", \"arguments\": {\"a", "[call]read[arguments]{\"a", {0}},
    {IN_LLAMA, "{\"answer\": 4", "[text]{\"answer\": 4", {0}},
};

static const char *const FRAGMENTS[] = {
    "<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_call>\n<function=read>\n", "<function=x>",
    "</function>", "<parameter=path>\n", "<parameter=count>", "\n</parameter>\n", "</parameter>",
    (READ_XML), (HERMES(READ_JSON)), READ_JSON, "{\"name\": \"read\"", ", \"arguments\": {", "\"a\": ",
    "<|python_tag|>", "\n", " ", "<", "{", "}", "[", "]", "\"", "\\", ",", ";", "1", "None", "word",
    "<|channel>", "thought", "<channel|>", "<|tool_call>call:read{", "<tool_call|>", MARK, "path:", (READ_GEMMA),
    "EN", "D", "é", "🙂", "\xe6", "\x97",
};
// clang-format on

static void test_text_thinking_and_stops(void **state) {
    (void)state;
    check(TEXT_CASES, COUNT_OF(TEXT_CASES), true);
}

static void test_calls_in_xml(void **state) {
    (void)state;
    check(XML_CASES, COUNT_OF(XML_CASES), true);
}

static void test_calls_in_json(void **state) {
    (void)state;
    check(JSON_CASES, COUNT_OF(JSON_CASES), true);
}

static void test_thoughts_and_calls_of_gemma(void **state) {
    (void)state;
    check(GEMMA_CASES, COUNT_OF(GEMMA_CASES), true);
}

static void test_only_what_is_unsure_is_held_back(void **state) {
    (void)state;
    check(UNFINISHED_CASES, COUNT_OF(UNFINISHED_CASES), false);
}

// A parser that read it all again for each byte would take hours.
static void test_a_flood_of_white_space_is_kept_or_dropped_whole(void **state) {
    (void)state;
    enum {
        FLOOD = 1 << 20
    };
    Buffer reply = {0};
    Buffer events = {0};
    buffer_printf(&reply, "a%*s</think>b%*sc%*s" READ_XML, FLOOD, "", FLOOD, "", FLOOD, "");
    buffer_printf(&events, "[thinking]a[text]b%*sc" READ_EVENTS, FLOOD, "");
    Random random = {3};
    char *found = parse(&(Case){.form = THINKS_XML, .reply = buffer_text(&reply)}, &random, 1, true);
    assert_true(strcmp(found, buffer_text(&events)) == 0);
    free(found);
    buffer_free(&reply);
    buffer_free(&events);
}

static void test_any_split_gives_the_same_events(void **state) {
    (void)state;
    Random random = {2};
    int with_calls = 0;
    for (int i = 0; i < 10000; i++) {
        Buffer reply = {0};
        for (int count = 1 + random_below(&random, 14); count > 0; count--) {
            buffer_append_text(&reply, FRAGMENTS[random_below(&random, COUNT_OF(FRAGMENTS))]);
        }
        if (random_below(&random, 4) == 0) {
            buffer_truncate(&reply, (size_t)random_below(&random, (int)reply.length));
        }
        Case one = {.form = {(ThinkingForm)random_below(&random, 3), (CallForm)random_below(&random, 5),
                             (ThinkingStyle)random_below(&random, 2)},
                    .reply = buffer_text(&reply),
                    .stops = {random_below(&random, 3) == 0 ? "END" : NULL, "\n\n", "é🙂"}};
        char *whole = parse(&one, &random, 0, true);
        one.events = whole;
        check(&one, 1, true);
        with_calls += strstr(whole, "[end]") != NULL;
        free(whole);
        buffer_free(&reply);
    }
    assert_true(with_calls > 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_thinking_and_stops),
        cmocka_unit_test(test_calls_in_xml),
        cmocka_unit_test(test_calls_in_json),
        cmocka_unit_test(test_thoughts_and_calls_of_gemma),
        cmocka_unit_test(test_only_what_is_unsure_is_held_back),
        cmocka_unit_test(test_a_flood_of_white_space_is_kept_or_dropped_whole),
        cmocka_unit_test(test_any_split_gives_the_same_events),
    };
    Error error;
    if (!json_parse(TOOLS, strlen(TOOLS), &tools, &error)) {
        print_error("%s\n", error.message);
        return EXIT_FAILURE;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_object_put(tools);
    return failures;
}
