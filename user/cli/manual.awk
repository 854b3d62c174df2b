# Replaces each line "@OPTIONS COMMAND" of the man page with that command's options and providers,
# from --help.

$1 != "@OPTIONS" { print; next }
{
	help = "'" tracer "' " $2 " --help"
	for (count = in_providers = 0; (help | getline line) > 0;) {
		if (line ~ /^Providers/) {
			print ".SS Providers"
			in_providers = 1
			continue
		} else if (match(line, in_providers ? "^  [a-z-]+" : "^(  -.,|     ) --[a-z-]+ [^ ]*")) {
			line = ".TP\n.B " substr(line, 1, RLENGTH) "\n" substr(line, RLENGTH + 1)
			count++
		} else if (line !~ /^          / || !count) {
			continue
		}
		gsub(/-/, "\\-", line)
		gsub(/ +/, " ", line)
		gsub(/ ?\n ?/, "\n", line)
		gsub(/^ |\n$/, "", line)
		print (line ~ /^\.TP/ ? "" : "\\&") line
	}
	if (close(help) || !count)
		exit 1
}
