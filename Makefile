PKG       ?= ./...
TESTFLAGS ?=
RACE      ?=

.PHONY: help build test lint e2e-clients bench-amqp

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/antidote
	go build -o bin/antidote ./cmd/antidote

# Tests mostly wait for brokers, so more of them run at once than there are cores.
test: ## Run the tests on real brokers. Options: RACE=1 PKG=./e2e TESTFLAGS='-run Drain -v'
	scripts/with-rabbitmq go test $(if $(RACE),-race) -count=1 -parallel=12 -timeout=20m $(PKG) $(TESTFLAGS)

e2e-clients: ## Run apps on other clients and languages through the listeners. It installs those clients
	scripts/install-clients
	scripts/with-rabbitmq go test -tags=clients -count=1 -parallel=4 -timeout=15m ./e2e/clients $(TESTFLAGS)

bench-amqp: ## Compare the AMQP listener's rate with a direct connection's
	scripts/with-rabbitmq go test -run='^$$' -bench=AMQPListener -benchtime=9x ./e2e

lint: ## Run go vet and golangci-lint, and check that go.mod is tidy
	go vet -tags=clients ./...
	scripts/golangci-lint run ./...
	go mod tidy -diff
