#include "cli/talk/editor.h"

#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli/home.h"

enum {
    HISTORY_SIZE = 1000
};

static const char FENCE[] = "\"\"\"";

struct Editor {
    EditLine *line;
    History *history;
    char *history_path; // NULL if there is no home to keep it in
    bool fenced;
    struct sigaction earlier_interrupt;
};

static char *prompt_of(EditLine *line) {
    void *editor = NULL;
    el_get(line, EL_CLIENTDATA, &editor);
    return ((const Editor *)editor)->fenced ? "... " : ">>> ";
}

// Its only work is to interrupt a read.
static void on_interrupt(int number) {
    (void)number;
}

static void configure(Editor *editor) {
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_SIZE);
    editor->history_path = home_path("history", &(Error){0});
    if (editor->history_path != NULL) {
        history(editor->history, &event, H_LOAD, editor->history_path);
    }
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_CLIENTDATA, editor);
    el_set(editor->line, EL_PROMPT, prompt_of);
    // Pasted code keeps its tabs.
    el_set(editor->line, EL_BIND, "^I", "ed-insert", NULL);
    el_source(editor->line, NULL);
}

Editor *editor_open(Error *error) {
    Editor *editor = memory_allocate(1, sizeof *editor, error);
    if (editor == NULL) {
        return NULL;
    }
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, &editor->earlier_interrupt);
    // In the plain C locale libedit drops all that is not ASCII.
    if (setlocale(LC_CTYPE, "") == NULL || MB_CUR_MAX == 1) {
        (void)setlocale(LC_CTYPE, "C.UTF-8");
    }
    editor->line = el_init("dunlin", stdin, stderr, stderr);
    editor->history = history_init();
    if (editor->line == NULL || editor->history == NULL) {
        error_out_of_memory(error);
        editor_close(editor);
        return NULL;
    }
    configure(editor);
    return editor;
}

void editor_close(Editor *editor) {
    if (editor->line != NULL) {
        el_end(editor->line);
    }
    if (editor->history != NULL) {
        history_end(editor->history);
    }
    sigaction(SIGINT, &editor->earlier_interrupt, NULL);
    free(editor->history_path);
    free(editor);
}

static Input append_line(Editor *editor, Buffer *text) {
    int count = 0;
    const char *line = el_gets(editor->line, &count);
    if (line == NULL) {
        Input input = count < 0 && errno == EINTR ? INPUT_DROPPED : INPUT_END;
        (void)fputc('\n', stderr);
        return input;
    }
    size_t start = text->length;
    buffer_append(text, line, strcspn(line, "\n"));
    if (text->length > start) {
        HistEvent event;
        history(editor->history, &event, H_ENTER, text->data + start);
        // At once, because a chat often ends with its window. libedit keeps the file for its owner alone.
        if (editor->history_path != NULL) {
            history(editor->history, &event, H_SAVE, editor->history_path);
        }
    }
    return INPUT_LINE;
}

static Input read_block(Editor *editor, Buffer *text) {
    for (;;) {
        size_t start = text->length;
        Input input = append_line(editor, text);
        if (input != INPUT_LINE) {
            return input;
        }
        if (strcmp(buffer_text(text) + start, FENCE) == 0) {
            buffer_truncate(text, start > 0 ? start - 1 : 0);
            return INPUT_BLOCK;
        }
        buffer_append_byte(text, '\n');
    }
}

Input editor_read(Editor *editor, Buffer *text) {
    Input input = append_line(editor, text);
    if (input == INPUT_LINE && strcmp(buffer_text(text), FENCE) == 0) {
        buffer_truncate(text, 0);
        editor->fenced = true;
        input = read_block(editor, text);
        editor->fenced = false;
    }
    return input;
}
