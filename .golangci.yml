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
    - lll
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
      # controller-gen reads a marker from one line.
      - {linters: [lll], source: '^\s*// \+kubebuilder:'}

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
    lll:
      line-length: 120
      tab-width: 4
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
        # A file of these packages only decides, unless it is named here. Without a context it cannot call a client.
        decisions:
          files:
            - "**/internal/{object,redact,config,link,deletion,protect,bypass,record,operator,registration,rights}/*.go"
            - "**/internal/plugin/*/*.go"
            - "!**/internal/deletion/{read,read_data,apply,runner,memory,limits}.go"
            - "!**/internal/protect/{read_,write_}*.go"
            - "!**/internal/bypass/{diagnose,quote,exemptions,writer}.go"
            - "!**/internal/record/{client,client_restore}.go"
            - "!**/internal/operator/{finder,presence,rights,progress,memory,learner,identify,parts}.go"
            - "!**/internal/registration/{register,probe}.go"
            - "!**/internal/rights/role.go"
            - "!**/internal/plugin/*/{command,read_,write_}*.go"
            - "!$test"
          deny:
            - {pkg: context$, desc: &no-io "decisions are made without I/O"}
            - {pkg: io/fs, desc: *no-io}
            - {pkg: io/ioutil, desc: *no-io}
            - {pkg: log, desc: *no-io}
            - {pkg: net/http, desc: *no-io}
            - {pkg: net$, desc: *no-io}
            - {pkg: os, desc: *no-io}
            - {pkg: syscall, desc: *no-io}
            - {pkg: github.com/go-logr, desc: *no-io}
            - {pkg: github.com/prometheus, desc: *no-io}
            - {pkg: k8s.io/client-go, desc: *no-io}
            - {pkg: k8s.io/klog, desc: *no-io}
            - {pkg: sigs.k8s.io/controller-runtime, desc: *no-io}
            - {pkg: sexton.dev/sexton/internal/metrics, desc: *no-io}
            - {pkg: sexton.dev/sexton/internal/store, desc: "a decision is given what it needs to know"}
            - {pkg: k8s.io/utils/clock, desc: "a decision is given the time"}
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
