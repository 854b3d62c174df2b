# Bash completion for memscope-bpf.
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

# Completes $3, which follows option $2, for the command $1 that reads saved traces.
_memscope_bpf_offline() {
	local words='-p --pid --device --type --from --to --min-size --max-size -h --help'

	case $1 in
	report)
		words+=' --json --top --html --fail-on-leak --at --watch --task --mark --mark-index
			--idle-ticks --whole-stacks'
		;;
	diff) words+=' --json --top --steps --align' ;;
	export) words+=' --format -o --output' ;;
	esac

	case $2:$3 in
	--format:*) _memscope_bpf_list "$3" 'insight csv pprof perfetto' ;;
	--align:*) _memscope_bpf_list "$3" 'op kernel none' ;;
	*:-*) mapfile -t COMPREPLY < <(compgen -W "$words" -- "$3") ;;
	--json:* | --fail-on-leak:* | --whole-stacks:* | --html:* | -o:* | --output:* | [!-]*) _memscope_bpf_path file "$3" ;;
	esac
}

_memscope_bpf() {
	local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} i
	local words='-p --pid --cgroup --no-children -d --duration -o --output --probes --emit
		--stacks --whole-stacks --owners --sample-bytes --max-overhead
		--ring-size --snapshot-interval --proc-root --debug-dir --btf
		-h --help -V --version'
	COMPREPLY=()

	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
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

	if ((COMP_CWORD == 1)); then
		words+=' agent doctor report diff export'
	elif [[ ${COMP_WORDS[1]} =~ ^(report|diff|export)$ ]]; then
		_memscope_bpf_offline "${COMP_WORDS[1]}" "$option" "$word"
		return
	elif [[ ${COMP_WORDS[1]} == agent ]]; then
		words='--cgroup --match --sample-bytes --max-overhead --listen --tls-cert --tls-key
			--token-file --record --record-size --max-memory -h --help'
	elif [[ ${COMP_WORDS[1]} == doctor ]]; then
		words='-p --pid --cgroup --no-children --probes --debug-dir --btf -h --help'
	fi

	case $option in
	-p | --pid) _memscope_bpf_list "$word" "$(cd /proc && compgen -G '[0-9]*')" ;;
	--probes) _memscope_bpf_list "$word" 'auto ascend cuda mstx torch-npu torch-cuda ggml torch-cpu libc
		launch ops adump mbuf' ;;
	--emit) _memscope_bpf_list "$word" 'event block allocation python_trace' ;;
	--stacks) _memscope_bpf_list "$word" 'native python none' ;;
	--cgroup) _memscope_bpf_path directory "${word:-/sys/fs/cgroup/}" ;;
	--proc-root | --debug-dir | --record) _memscope_bpf_path directory "$word" ;;
	-o | --output | --owners | --btf) _memscope_bpf_path file "$word" ;;
	--tls-cert | --tls-key | --token-file) _memscope_bpf_path file "$word" ;;
	--listen | --match | --record-size | --max-memory) ;;
	-d | --duration | --ring-size | --sample-bytes | --max-overhead | --snapshot-interval) ;;
	*) mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word") ;;
	esac
}

complete -F _memscope_bpf memscope-bpf
