# The Kubernetes of the tests and the demo: 1.30.3 or 1.34.3 from conda-forge,
# or 1.37.2, which needs only Go.
K8S_VERSION ?= $(if $(MICROMAMBA),1.34.3,$(GO_K8S_VERSION))
# The chart says which version this is, for the programs too.
VERSION := $(shell sed -n 's/^version: //p' charts/sexton/Chart.yaml)
SOAK_HISTORIES ?= 500
FUZZ_TIME ?= 30s

MICROMAMBA := $(shell command -v micromamba)
GO_K8S_VERSION := 1.37.2
CONTROLLER_GEN_VERSION := v0.23.0
GOLANGCI_LINT_VERSION := 2.12.2

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sexton
KUBERNETES := $(CACHE)/$(if $(filter $(GO_K8S_VERSION),$(K8S_VERSION)),kubernetes,conda)-$(K8S_VERSION)/bin
CONTROLLER_GEN := $(CACHE)/controller-gen-$(CONTROLLER_GEN_VERSION)/controller-gen
GOLANGCI_LINT := $(CACHE)/golangci-lint-$(GOLANGCI_LINT_VERSION)/bin/golangci-lint

LDFLAGS := -w -X sexton.dev/sexton/internal/version.stamp=$(VERSION)
HARNESS := KUBEBUILDER_ASSETS='$(KUBERNETES)' SEXTON_BIN='$(CURDIR)/bin'
GO_TEST = go test -vet=off -count=1 -timeout=40m $(TEST_FLAGS)
# These packages start no goroutine, so the race detector would only slow their tests down.
DECISIONS := /api/|/charts/|/internal/(object|config|link|redact|version|plugin/(render|report))$$
# This one has a few tests with goroutines, and many slow property tests without.
MOSTLY_DECISIONS := ./internal/deletion
RACE := CGO_ENABLED=1 GORACE=atexit_sleep_ms=0

.PHONY: help build generate lint test test-race test-unit compat soak fuzz bench demo dev tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/sexton and bin/kubectl-sexton
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

generate: $(CONTROLLER_GEN) ## Write the deep-copy methods, the CRD and the RBAC
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir=config/crd/bases
	$(CONTROLLER_GEN) rbac:roleName=sexton paths=./controllers/... output:rbac:dir=config/rbac
	$(MAKE) --no-print-directory chart-files

# A cache that checkouts share would answer with the findings and the paths of another one.
lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet -tags=cluster,promtool ./...
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' $(GOLANGCI_LINT) run

test: build build-race tools ## Run every test, some of them with the race detector in Sexton
	@$(MAKE) --no-print-directory --jobs=2 --keep-going test-code test-behaviour
	@$(MAKE) --no-print-directory test-e2e

test-race: build-race tools ## Run the behaviour tests, all with the race detector in Sexton
	$(HARNESS)/race $(GO_TEST) -p=1 ./test/...

.PHONY: build-race test-code test-behaviour test-e2e
build-race:
	$(RACE) go build -race -ldflags '$(LDFLAGS)' -o bin/race/ ./cmd/...

# At a low priority, because the webhooks of the behaviour tests beside it have five seconds to answer.
test-code:
	$(RACE) $(HARNESS) nice -n 5 $(GO_TEST) -race \
		$$(go list ./... | grep -vE '/test/|$(DECISIONS)' | grep -vxF "$$(go list $(MOSTLY_DECISIONS))")
	$(RACE) RAPID_CHECKS=1 nice -n 5 $(GO_TEST) -race $(MOSTLY_DECISIONS)
	nice -n 5 $(GO_TEST) $(MOSTLY_DECISIONS) $$(go list ./... | grep -E '$(DECISIONS)')

# The packages under test/ run Sexton as a program, so in them the race detector would find nothing of Sexton's.
test-behaviour:
	$(HARNESS) $(GO_TEST) -p=3 $$(go list ./test/... | grep -v '/e2e$$')

# By itself, because it keeps two cores busy. Beside the others, an API server may take seconds to answer.
test-e2e:
	$(HARNESS) SEXTON_RACE='$(CURDIR)/bin/race/sexton' $(GO_TEST) ./test/e2e

test-unit: ## Run the tests that need no control plane
	$(GO_TEST) -skip='^TestKeeper$$' $$(go list ./... | grep -vE '/test/(compat|e2e|soak)$$')

# From the package's own directory, go test shows what a test prints.
compat: build tools ## Print how each way of deleting ends, without Sexton and with it
	@$(HARNESS) go test -C test/compat -vet=off -count=1 -run NoWayOfDeleting

soak: build tools ## Play SOAK_HISTORIES random histories against a model
	$(HARNESS) SOAK_HISTORIES=$(SOAK_HISTORIES) go test -count=1 -timeout=0 -v -run RandomHistories ./test/soak

fuzz: ## Run each fuzz test for FUZZ_TIME
	@grep -rEo --include='*_test.go' '^func Fuzz[[:alnum:]_]+' . | while IFS=': ' read -r file _ name; do \
		go test -run='^$$' -fuzz="^$$name$$" -fuzztime=$(FUZZ_TIME) "$$(dirname "$$file")" || exit; \
	done

bench: build tools ## Measure latency, throughput and memory
	$(HARNESS) go run ./test/bench $(BENCH_FLAGS)

demo: bin/demo build tools ## Tell five stories, without Sexton and then with it
	@$(HARNESS) exec bin/demo

dev: bin/demo build tools ## Run a control plane and Sexton until Ctrl-C
	@$(HARNESS) exec bin/demo -dev

# Not `go run`, which would keep signals from the program.
.PHONY: bin/demo
bin/demo:
	go build -ldflags -w -o $@ ./test/demo

tools: $(KUBERNETES)/etcd ## Fetch or build the control plane's programs, once

$(CACHE)/conda-%/bin/etcd:
	$(if $(MICROMAMBA),,$(error Kubernetes $* comes from conda-forge, which needs micromamba; K8S_VERSION=$(GO_K8S_VERSION) needs only Go))
	$(MICROMAMBA) create --yes --quiet --prefix '$(CACHE)/conda-$*' --channel conda-forge \
		kubernetes-server=$* kubernetes-client=$* etcd

# etcd gets its name last, so that an interrupted build is taken up again.
$(CACHE)/kubernetes-%/bin/etcd: KUBE_STAMP = -X k8s.io/component-base/version
$(CACHE)/kubernetes-%/bin/etcd:
	@echo 'Building etcd and Kubernetes $* from source into $(@D). This happens once, and takes about ten minutes on two cores.'
	go build -C test/tools -o '$(@D)/' -ldflags '-s -w $(KUBE_STAMP).gitVersion=v$* $(KUBE_STAMP).gitMajor=1 $(KUBE_STAMP).gitMinor=$(word 2,$(subst ., ,$*))' tool
	mv '$(@D)/server' '$@'

$(CONTROLLER_GEN):
	GOBIN='$(@D)' go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_GEN_VERSION)

$(GOLANGCI_LINT):
ifdef MICROMAMBA
	$(MICROMAMBA) create --yes --quiet --prefix '$(dir $(@D))' --channel conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION)
else
	GOBIN='$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
endif

include charts/package.mk
include test/cluster/cluster.mk
