version: "2"

run:
  timeout: 20m
  build-tags: [cluster, promtool]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [sexton.dev/sexton]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - godox
    - intrange
    - loggercheck
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], path: '(^|/)test/|_test\.go$|(^|/)cmd/[^/]+/main\.go$'}

  settings:
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|(meta)?v1\.Now(Micro)?|clock\.RealClock)$
          msg: there is one clock, and main injects it
    gocyclo:
      min-complexity: 20
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        # A run of constants is better explained once, above it.
        - name: exported
          arguments: [disable-checks-on-constants]
    depguard:
      rules:
        decisions:
          files:
            - "**/internal/object/**"
            - "**/internal/redact/**"
            - "**/internal/policy/**"
            - "**/internal/link/**"
            - "**/internal/plan/**"
            - "**/internal/plugin/explain/**"
            - "!$test"
          deny:
            - {pkg: context$, desc: &no-io "decisions are made without I/O"}
            - {pkg: io/fs, desc: *no-io}
            - {pkg: io/ioutil, desc: *no-io}
            - {pkg: log, desc: *no-io}
            - {pkg: net, desc: *no-io}
            - {pkg: os, desc: *no-io}
            - {pkg: syscall, desc: *no-io}
            - {pkg: github.com/go-logr, desc: *no-io}
            - {pkg: github.com/prometheus, desc: *no-io}
            - {pkg: k8s.io/client-go, desc: *no-io}
            - {pkg: k8s.io/klog, desc: *no-io}
            - {pkg: sigs.k8s.io/controller-runtime, desc: *no-io}
            - {pkg: k8s.io/utils/clock, desc: "a decision is given the time"}
            - {pkg: sexton.dev/sexton/internal/cluster, desc: *no-io}
            - {pkg: sexton.dev/sexton/internal/cache, desc: &one-way "data flows one way: observe, plan, act"}
            - {pkg: sexton.dev/sexton/internal/settings, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/operator, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/blocker, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/observe, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/act, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/engine, desc: *one-way}
        sources:
          files: ["**/internal/cache/**", "**/internal/settings/**", "**/internal/operator/**", "**/internal/blocker/**"]
          deny:
            - {pkg: sexton.dev/sexton/internal/observe, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/act, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/engine, desc: *one-way}
        snapshots:
          files: ["**/internal/observe/**", "**/internal/plugin/gather/**", "**/webhook/**"]
          deny:
            - {pkg: sexton.dev/sexton/internal/act, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/engine, desc: *one-way}
        writes:
          files: ["**/internal/act/**"]
          deny:
            - {pkg: sexton.dev/sexton/internal/cache, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/settings, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/observe, desc: *one-way}
            - {pkg: sexton.dev/sexton/internal/engine, desc: *one-way}
        engine:
          files: ["**/internal/engine/**", "!$test"]
          deny:
            - {pkg: sexton.dev/sexton/internal/cluster, desc: "the engine reads through observe, and writes through act"}
        layers:
          files: ["**/api/**", "**/internal/**"]
          deny:
            - {pkg: sexton.dev/sexton/controllers, desc: &wiring "only cmd wires the controllers and the webhook"}
            - {pkg: sexton.dev/sexton/webhook, desc: *wiring}
        black-box:
          files: ["**/test/compat/**", "**/test/soak/**", "**/test/harness/**"]
          deny:
            - {pkg: sexton.dev/sexton/internal, desc: &black-box "what judges Sexton shares no code with it"}
            - {pkg: sexton.dev/sexton/controllers, desc: *black-box}
            - {pkg: sexton.dev/sexton/webhook, desc: *black-box}
