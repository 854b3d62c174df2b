# Bash completion for memscope-bpf. It takes the commands, options and choices from --help.
# shellcheck shell=bash

# Completes the last item of the comma-separated list $1 from the words in $2.
_memscope_bpf_list() {
	local last=${1##*,}
	mapfile -t COMPREPLY < <(compgen -P "${1%"$last"}" -W "$2" -- "$last")
}

# Completes $2 as a path; $1 is compgen's action.
_memscope_bpf_path() {
	compopt -o filenames 2>/dev/null
	mapfile -t COMPREPLY < <(compgen -A "$1" -- "$2")
}

# Completes the traced command, which starts at word $1.
_memscope_bpf_command() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif ((COMP_CWORD == $1)); then
		_memscope_bpf_path command "${COMP_WORDS[COMP_CWORD]}"
	else
		_memscope_bpf_path file "${COMP_WORDS[COMP_CWORD]}"
	fi
}

_memscope_bpf() {
	local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]}
	local program=${COMP_WORDS[0]/#\~/$HOME} command='' help i
	COMPREPLY=()

	if ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} != -* ]]; then
		command=${COMP_WORDS[1]}
	fi
	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- && ! $command ]]; then
			_memscope_bpf_command $((i + 1))
			return
		fi
	done

	# Bash splits --option=value into three words.
	if [[ $word == = ]]; then
		word=
	elif [[ $option == = ]]; then
		option=${COMP_WORDS[COMP_CWORD - 2]}
	fi

	help=$("$program" ${command:+"$command"} --help 2>/dev/null)
	# The entry of the last option, on one line: its value's name, and the text up to the next.
	help=${help//$'\n'          / }
	if [[ $option == -* && $help =~ $'\n'\ +(-.,\ )?"$option"(,\ --[a-z-]+)?\ ([^ ]+)([^$'\n']*) ]]; then
		local value=${BASH_REMATCH[3]} text=${BASH_REMATCH[4]}

		case $value in
		PIDS) _memscope_bpf_list "$word" "$(cd /proc && compgen -G '[0-9]*')" ;;
		PATH) _memscope_bpf_path directory "${word:-/sys/fs/cgroup/}" ;;
		DIR) _memscope_bpf_path directory "$word" ;;
		FILE) _memscope_bpf_path file "$word" ;;
		*) _memscope_bpf_list "$word" "$(sed -n 's/(.*//; s/,//g; s/.*choices://p' <<<"$text")" ;;
		esac
	elif [[ $word != -* && $command && ${help%%$'\n\n'*} == *FILE* ]]; then
		_memscope_bpf_path file "$word"
	else
		local words='s/^ +((-.), )?(--[a-z-]+) .*/\2 \3/p'

		((COMP_CWORD > 1)) || words+='; s/^ +memscope-bpf ([a-z]+) .*/\1/p'
		mapfile -t COMPREPLY < <(compgen -W "$(sed -En "$words" <<<"$help")" -- "$word")
	fi
}

complete -F _memscope_bpf memscope-bpf
