# `make package` fills dist/stage, and sets the variables.
name: procwitness
arch: ${PACKAGE_ARCH}
version: ${PACKAGE_VERSION}
version_schema: semver
section: admin
maintainer: The procwitness project
description: |-
  evidence about stuck Linux processes
  procwitness finds out why a process is stuck without disturbing it, and seals
  the evidence. Its daemon captures hangs as they happen and serves the bundles.
umask: 0o022
contents:
  - {src: dist/stage/usr/bin/procwitness, dst: /usr/bin/procwitness}
  - {src: dist/stage/etc/procwitness/config.toml, dst: /etc/procwitness/config.toml, type: config|noreplace}
  - {src: dist/stage/usr/lib/sysusers.d/procwitness.conf, dst: /usr/lib/sysusers.d/procwitness.conf}
  - {src: dist/stage/usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: dist/stage/usr/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: dist/stage/usr/share/doc/procwitness, dst: /usr/share/doc/procwitness, type: tree}
  - {src: dist/stage/usr/share/procwitness, dst: /usr/share/procwitness, type: tree}
  - {src: dist/stage/usr/share/bash-completion/completions/procwitness, dst: /usr/share/bash-completion/completions/procwitness}
  - {src: dist/stage/usr/share/fish/vendor_completions.d/procwitness.fish, dst: /usr/share/fish/vendor_completions.d/procwitness.fish}
  - {src: dist/stage/usr/share/zsh/site-functions/_procwitness, dst: /usr/share/zsh/vendor-completions/_procwitness, packager: deb}
  - {src: dist/stage/usr/share/zsh/site-functions/_procwitness, dst: /usr/share/zsh/site-functions/_procwitness, packager: rpm}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh
