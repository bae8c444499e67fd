// The members of an object, in any order. Only the orders that a reply takes are ever written out.
#include "base/numbers.h"
#include "text/grammar/store.h"

static StoredShape shape_of(const Grammar *grammar, int shape) {
    return ((const StoredShape *)grammar->shapes.data)[shape];
}

static ShapeMember member_of(const Grammar *grammar, StoredShape stored, int member) {
    return ((const ShapeMember *)grammar->members.data)[stored.first_member + member];
}

static Term add_seen(Grammar *grammar, int member, Term seen, int missing) {
    return term_intern(grammar, (Node){.kind = NODE_SEEN, .a = member, .b = seen, .c = missing});
}

static Term rest_of(Grammar *grammar, int index, Term seen, int32_t count) {
    Shape shape = shape_of(grammar, index).shape;
    bool complete = grammar->nodes[seen].c == 0 && count >= shape.fewest;
    // Counting stops where it no longer matters, so that further extras come back to one term.
    count = shape.most == UNBOUNDED ? min_int(count, max_int(shape.fewest, 1)) : count;
    return term_intern(grammar,
                       (Node){.kind = NODE_MEMBERS, .complete = complete, .a = index, .b = seen, .c = count});
}

Term term_members(Grammar *grammar, Shape shape, const ShapeMember *members) {
    int required = 0;
    int possible = 0;
    for (int i = 0; i < shape.member_count; i++) {
        if (members[i].required && members[i].term == TERM_NEVER) {
            return TERM_NEVER;
        }
        required += members[i].required;
        possible += members[i].term != TERM_NEVER;
    }
    if (max_int(required, shape.fewest) > shape.most ||
        (shape.extra == TERM_NEVER && possible < shape.fewest)) {
        return TERM_NEVER;
    }
    StoredShape stored = {shape, (int)(grammar->members.length / sizeof *members)};
    int index = (int)(grammar->shapes.length / sizeof stored);
    buffer_append(&grammar->shapes, &stored, sizeof stored);
    for (int i = 0; i < shape.member_count; i++) {
        buffer_append(&grammar->members, &members[i], sizeof *members);
    }
    if (!buffer_check(&grammar->shapes, &grammar->fault) ||
        !buffer_check(&grammar->members, &grammar->fault)) {
        return TERM_NEVER;
    }
    return rest_of(grammar, index, add_seen(grammar, -1, TERM_NEVER, required), 0);
}

Term members_next(Grammar *grammar, Term members) {
    Node node = grammar->nodes[members];
    if (node.note != TERM_NEVER) {
        return node.note;
    }
    StoredShape stored = shape_of(grammar, node.a);
    bool seen[SHAPE_MAX_MEMBERS] = {0};
    for (Term list = node.b; grammar->nodes[list].b != TERM_NEVER; list = grammar->nodes[list].b) {
        seen[grammar->nodes[list].a] = true;
    }
    int missing = grammar->nodes[node.b].c;
    bool has_room = node.c + missing < stored.shape.most;
    size_t mark = choice_open(grammar);
    for (int i = 0; i < stored.shape.member_count; i++) {
        ShapeMember member = member_of(grammar, stored, i);
        if (!seen[i] && (member.required || has_room)) {
            Term now_seen = add_seen(grammar, i, node.b, missing - member.required);
            choice_push(grammar,
                        term_then(grammar, member.term, rest_of(grammar, node.a, now_seen, node.c + 1)));
        }
    }
    if (missing == 0 && has_room) {
        choice_push(grammar,
                    term_then(grammar, stored.shape.extra, rest_of(grammar, node.a, node.b, node.c + 1)));
    }
    Term next =
        term_then(grammar, node.c > 0 ? stored.shape.separator : TERM_EMPTY, choice_close(grammar, mark));
    grammar->nodes[members].note = next;
    return next;
}

bool members_can_end(const Grammar *grammar, Node node, const bool *can_end) {
    StoredShape stored = shape_of(grammar, node.a);
    int possible = 0;
    for (int i = 0; i < stored.shape.member_count; i++) {
        ShapeMember member = member_of(grammar, stored, i);
        if (member.required && !can_end[member.term]) {
            return false;
        }
        possible += can_end[member.term];
    }
    return possible >= stored.shape.fewest || can_end[stored.shape.extra];
}
