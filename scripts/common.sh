# shellcheck shell=sh
# What the scripts share. Each of them runs in the repository's root.

stop() {
    printf '%s\n' "$*" >&2
    exit 1
}

has_program() {
    command -v "$1" >/dev/null 2>&1
}

can_ask() {
    [ -t 0 ] && [ -t 2 ]
}

# Succeeds if the user agrees. Without a terminal, nobody has.
ask() {
    can_ask || return 1
    printf '%s [Y/n] ' "$1" >&2
    read -r answer || return 1
    case $answer in
    '' | [Yy] | [Yy][Ee][Ss]) return 0 ;;
    *) return 1 ;;
    esac
}
