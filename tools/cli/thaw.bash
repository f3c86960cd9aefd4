# shellcheck shell=bash
# Bash completion for thaw. Commands and options come from its help, so none is ever missing.

_thaw_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -W "$1" -S "${2-}" -- "$current")
}

# The stored names, or those of one kind.
_thaw_names() {
    "$thaw" ls 2>/dev/null | awk -v kind="${1-}" 'NR > 1 && (!kind || $2 == kind) {print $1}'
}

# The name of an option's value in the help; nothing for a switch.
_thaw_value_of() {
    awk -F '  +' -v option="$1" '$2 ~ /^-/ {
        count = split($2, words, /,? /)
        for (i = 1; i < count; i++)
            if (words[i] == option && words[count] !~ /^-/)
                print words[count]
    }' <<<"$help"
}

# Offers what a placeholder of the help stands for.
_thaw_fill() {
    case $1 in
    SANDBOX) _thaw_offer "$(_thaw_names sandbox)" ;;
    NAME) _thaw_offer "$(_thaw_names)" ;;
    FILE* | DIR | LOG | BASELINE | SOURCE | DESTINATION)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
        ;;
    esac
}

_thaw_operand() {
    local position=0 i word
    for ((i = $1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == [=:] || ($word == -* && -n $(_thaw_value_of "$word")) ]]; then
            [[ ${COMP_WORDS[i + 1]} == = ]] || ((i++))
        elif [[ $word != -* ]]; then
            ((position++))
        fi
    done

    local usage=${help%%$'\n'*} operands
    usage=${usage#*"thaw $command"}
    usage=${usage//\[OPTIONS\]/}
    read -ra operands <<<"${usage//[][]/}"
    [[ ${operands[*]} == *... && $position -ge ${#operands[@]} ]] && position=-1
    word=${operands[position]-}
    _thaw_fill "${word%...}"
    if [[ $command == cp ]]; then
        _thaw_offer "$(_thaw_names sandbox)" :
        [[ ${COMPREPLY[*]} != *: ]] || compopt -o nospace 2>/dev/null
    fi
}

_thaw() {
    local thaw=${COMP_WORDS[0]/#\~/$HOME} current=${COMP_WORDS[COMP_CWORD]}
    local previous=${COMP_WORDS[COMP_CWORD - 1]} command=${COMP_WORDS[1]} first=2
    local commands second_words help value
    COMPREPLY=()
    commands=$("$thaw" --help 2>/dev/null | awk -F '  +' '/^Commands:/, /^$/ {if ($2) print $2}')
    if ((COMP_CWORD == 1)); then
        _thaw_offer "$(cut -d ' ' -f 1 <<<"$commands" | uniq) --help --version"
        return
    fi
    second_words=$(awk -v first="$command" '$1 == first && NF > 1 {print $2}' <<<"$commands")
    if [[ -n $second_words ]]; then
        if ((COMP_CWORD == 2)); then
            _thaw_offer "$second_words"
            return
        fi
        command+=" ${COMP_WORDS[2]}" first=3
    fi
    # What follows -- belongs to the guest.
    [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " != *" -- "* ]] || return 0

    # shellcheck disable=SC2086 # a command's name may be two words
    help=$("$thaw" help $command 2>/dev/null) || return 0
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    value=$(_thaw_value_of "$previous")
    if [[ -n $value ]]; then
        _thaw_fill "$value"
    elif [[ $current == -* ]]; then
        _thaw_offer "$(awk -F '  +' '$2 ~ /^-/ {print $2}' <<<"$help" | grep -o -- '--[a-z-]*') --help"
    else
        _thaw_operand "$first"
    fi
}

complete -F _thaw thaw
