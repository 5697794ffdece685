version: "2"
run:
  build-tags: [integration, vm, bench]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, exhaustive, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      ignore-rules: [exportfs]
    nolintlint:
      require-explanation: true
      require-specific: true
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln, (io.Closer).Close, (*os.File).Close, golang.org/x/sys/unix.Close]
    depguard:
      rules:
        only-helper-starts-processes:
          files: ["!$test", "!**/helper/*.go", "!**/test/lab/*.go", "!**/test/**"]
          deny:
            - {pkg: os/exec, desc: "only package helper starts processes"}
            - {pkg: github.com/procwitness/procwitness/test/lab, desc: "the lab is for tests"}
        evidence-is-portable:
          files: ["**/evidence/*.go", "!$test"]
          deny:
            - {pkg: golang.org/x/sys, desc: "evidence builds on every system"}
            - {pkg: github.com/procwitness/procwitness/collector, desc: "data flows towards evidence"}
            - {pkg: github.com/procwitness/procwitness/surfaces, desc: "data flows towards evidence"}
        store-knows-no-http:
          files: ["**/internal/service/store/*.go", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness/client, desc: "the stored format does not depend on the API"}
            - {pkg: net/http, desc: "the store knows only its disk"}
        metrics-know-no-rules:
          files: ["**/internal/service/metrics/*.go", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness/internal/service/trigger, desc: "the daemon hands metrics plain data"}
            - {pkg: github.com/procwitness/procwitness/internal/service/config, desc: "config imports the rule engine"}
        diagnose-is-pure:
          files: ["**/internal/diagnose/**", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness/surfaces, desc: "diagnose reads nothing"}
            - {pkg: os, desc: "diagnose is a pure function of what was collected"}
            - {pkg: github.com/procwitness/procwitness/helper, desc: "diagnose asks the collector for what it needs"}
        the-graph-knows-no-kind:
          files: ["**/internal/diagnose/graph/*.go", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness, desc: "the graph concludes from edges alone"}
        wording-comes-last:
          files: ["**/internal/diagnose/*.go", "**/internal/diagnose/waits/*.go", "**/internal/diagnose/progress/*.go", "**/internal/diagnose/known/*.go", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness/internal/diagnose/explain, desc: "no verdict rests on words"}
        readers-do-not-judge:
          files: ["**/surfaces/*.go", "**/internal/observe/*.go", "**/internal/kernel/**", "**/internal/runtimes/**", "!$test"]
          deny:
            - {pkg: github.com/procwitness/procwitness/internal/diagnose, desc: "data flows towards the verdict"}
            - {pkg: github.com/procwitness/procwitness/collector, desc: "data flows towards the verdict"}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/procwitness/procwitness]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
