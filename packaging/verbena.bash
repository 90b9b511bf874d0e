# Bash completion for verbena. Commands, options and their values come from the command's own help.
# shellcheck shell=bash

_verbena_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "$word")
}

_verbena_offer_files() {
	compopt -o filenames 2>/dev/null
	mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$word")
}

# Takes what the help calls the value.
_verbena_offer_value() {
	case $1 in
	RULE*)
		compopt -o nospace 2>/dev/null
		_verbena_offer -W "$("$verbena" fault --list |
			sed -n '2,/^$/ { s/^ *//; s/  .*//; s/=.*/=/; s/,//g; p; }')"
		;;
	FILE) _verbena_offer_files ;;
	'NAME|FILE')
		_verbena_offer -W 'default minimal infiniband connectx soft-roce'
		_verbena_offer_files
		;;
	IFACE) _verbena_offer -W "$(sed -n 's/:.*//p' /proc/net/dev)" ;;
	*'|'*) _verbena_offer -W "${1//|/ }" ;;
	esac
}

# Takes the index of the program among the words.
_verbena_offer_program() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)); then
		_verbena_offer -c
	else
		_verbena_offer_files
	fi
}

_verbena() {
	local verbena=${1/#\~\//$HOME/} word=$2 help option value at
	local -A value_of=([--help]='')

	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_verbena_offer -W "--help --version $("$verbena" --help 2>/dev/null |
			sed -n '/^Commands:/,/^$/ s/^  \([a-z]*\) .*/\1/p')"
		return
	fi
	help=$("$verbena" "${COMP_WORDS[1]}" --help 2>/dev/null) || return
	while read -r option value; do
		value_of[$option]=$value
	done < <(sed -n 's/\[=[A-Z]*\]/ /; s/^  \(--[a-z-]* [^ ]*\).*/\1/p' <<<"$help")

	# Bash makes a word of each = and :, so a value may take several.
	for ((at = 2; at < COMP_CWORD; at++)); do
		option=${COMP_WORDS[at]}
		[[ $option == --?* ]] || break
		[[ ${value_of[$option]-} ]] || continue
		[[ ${COMP_WORDS[++at]} == = ]] && ((at++))
		if ((at >= COMP_CWORD)); then
			_verbena_offer_value "${value_of[$option]}"
			return
		fi
		while [[ ${COMP_WORDS[at + 1]-} == [=:] ]]; do ((at += 2)); done
	done
	((at <= COMP_CWORD)) || return

	local usage=${help%%$'\n'*}
	if [[ $usage == *PROGRAM* ]] && [[ $at -lt $COMP_CWORD || $word != -* ]]; then
		[[ ${COMP_WORDS[at]} == -- ]] && ((at++))
		_verbena_offer_program "$at"
	elif [[ $usage == *RULE* && $word != -* ]]; then
		[[ ${COMP_WORDS[COMP_CWORD - 1]} == [=:] ]] || _verbena_offer_value RULE
	elif [[ ${COMP_WORDS[1]} == profile && $COMP_CWORD == 2 && $word != -* ]]; then
		_verbena_offer_value 'NAME|FILE'
	else
		_verbena_offer -W "${!value_of[*]}"
	fi
}

complete -F _verbena verbena
