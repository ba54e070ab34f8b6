version: "2"

run:
  build-tags: [bench, browser, clients, deploy, long]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/antidote-mq/antidote]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocognit
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting

  settings:
    gocognit:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true

    forbidigo:
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$', msg: the time is passed in }

    # The command imports the adapters and the sidecar, which both import the seams and the policy.
    depguard:
      rules:
        policy-is-pure:
          files: ["${base-path}/policy/**", "!$test"]
          deny:
            - { pkg: github.com/antidote-mq/antidote, desc: policy imports nothing of this module }
            - { pkg: net, desc: policy does no I/O }
            - { pkg: os, desc: policy does no I/O }
            - { pkg: sync, desc: policy has no goroutines }
            - { pkg: context, desc: policy never waits }
        engine-is-pure:
          files: ["${base-path}/sidecar/internal/engine/*.go", "!$test"]
          deny:
            - { pkg: net, desc: the engine does no I/O }
            - { pkg: os, desc: the engine does no I/O }
            - { pkg: sync, desc: the engine has no goroutines }
            - { pkg: context, desc: the engine never waits }
            - { pkg: crypto/rand, desc: the engine is given its ids }
            - { pkg: math/rand, desc: the same events give the same effects }
        adapters-know-no-sidecar:
          files: ["${base-path}/adapters/**", "!$test"]
          deny:
            - { pkg: github.com/antidote-mq/antidote/sidecar, desc: the command joins the two }
        sidecar-knows-no-adapter:
          files: ["${base-path}/sidecar/**", "!$test"]
          deny:
            - { pkg: github.com/antidote-mq/antidote/adapters, desc: the command joins the two }
            - { pkg: github.com/antidote-mq/antidote/cmd, desc: nothing imports the command }
        adapters-know-no-command:
          files: ["${base-path}/adapters/**"]
          deny:
            - { pkg: github.com/antidote-mq/antidote/cmd, desc: nothing imports the command }
        seams-know-neither-side:
          files:
            - "${base-path}/internal/broker/**"
            - "${base-path}/internal/door/**"
            - "${base-path}/internal/config/**"
          deny:
            - { pkg: github.com/antidote-mq/antidote/adapters, desc: the adapters import this package }
            - { pkg: github.com/antidote-mq/antidote/sidecar, desc: the sidecar imports this package }
        no-test-code-in-the-product:
          # Packages that exist for tests: testbroker, e2e, the conformance suite, and any named like httptest.
          files: ["!$test", "!**/internal/testbroker/**", "!**/e2e/**", "!**/internal/conformance/**", "!**/internal/**test/*.go"]
          deny:
            - { pkg: github.com/antidote-mq/antidote/internal/testbroker, desc: for tests only }
            - { pkg: testing, desc: for tests only }
            - { pkg: pgregory.net/rapid, desc: for tests only }
            - { pkg: go.uber.org/goleak, desc: for tests only }

  exclusions:
    rules:
      # Only the pure packages must do without the clock.
      - { linters: [forbidigo], path-except: '^(policy|sidecar/internal/engine)/' }
    presets:
      # Nothing can be done about a failed Close, or a failed print to the terminal.
      - std-error-handling
