PKG       ?= ./...
TESTFLAGS ?=
RACE      ?=

.PHONY: help build test lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/antidote
	go build -o bin/antidote ./cmd/antidote

# Tests mostly wait for brokers, so more of them run at once than there are cores.
test: ## Run the tests on real brokers. Options: RACE=1 PKG=./e2e TESTFLAGS='-run Drain -v'
	scripts/with-rabbitmq go test $(if $(RACE),-race) -count=1 -parallel=12 -timeout=20m $(PKG) $(TESTFLAGS)

lint: ## Run go vet and golangci-lint, and check that go.mod is tidy
	go vet ./...
	scripts/golangci-lint run ./...
	go mod tidy -diff
