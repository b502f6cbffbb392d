
_inferlap() {
    local line=${COMP_LINE:0:COMP_POINT} place="keys of ${COMP_WORDS[1]}" each found=()
    local word=${line##*[[:space:]]}
    local stem=${word##*[=,]}
    COMPREPLY=()
    # With no reply, bash completes a file's name itself, and it knows best how to quote and expand one.
    [[ ${COMP_WORDS[COMP_CWORD]} == *[\\\'\"~\$]* ]] && return

    if ((COMP_CWORD == 1)); then
        place=commands
    elif [[ $word == *=* ]]; then
        place="values of ${word%%=*}"
    elif [[ $word == -* ]]; then
        place="flags of ${COMP_WORDS[1]}"
    fi
    for each in ${_inferlap_words[$place]-}; do
        [[ $each == "$stem"* ]] && found+=("$each")
    done
    # A file may stand for a key, a model or a value that has no list.
    if [[ $place == "keys of "* || $place == "values of model" || -z ${_inferlap_words[$place]-} ]]; then
        while IFS= read -r each; do
            [[ -d $each ]] && each+=/
            printf -v each %q "$each"
            found+=("$each")
        done < <(compgen -f -- "$stem")
    fi

    # bash replaces only $2, which is what follows the word's last equals sign or colon.
    local kept=${word%"$2"}
    for each in "${found[@]}"; do
        [[ $each == *[=./] || $word == *=* ]] || each+=" "
        each=${word%"$stem"}$each
        COMPREPLY+=("${each#"$kept"}")
    done
}
complete -o nospace -o default -F _inferlap inferlap
