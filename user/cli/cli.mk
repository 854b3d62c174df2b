# The man page and the bash completion.

.PHONY: install-manuals
install: install-manuals

install-manuals:
	$(Q)install -D -m 644 docs/memscope-bpf.8 '$(DESTDIR)$(PREFIX)/share/man/man8/memscope-bpf.8'
	$(Q)install -D -m 644 user/cli/memscope-bpf.bash \
		'$(DESTDIR)$(PREFIX)/share/bash-completion/completions/memscope-bpf'
