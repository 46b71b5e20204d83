# The tests of the alerts, and those on a cluster with real pods.

IMITATION_IMAGE ?= sexton-imitation:dev
# What the earlier chart runs in the test of an upgrade. If empty, that is IMAGE too.
EARLIER_IMAGE ?=
PROMTOOL ?= promtool

HELM3_VERSION := $(if $(MICROMAMBA),3.15.1,3.22.1)
HELM3 := $(CACHE)/helm-$(HELM3_VERSION)/bin/helm
export SEXTON_TEST_HELM := $(HELM4)

# One set of flags for all that is built here, so that nothing is compiled twice.
STATIC_GO := CGO_ENABLED=0 go

.PHONY: test-alerts test-images test-cluster cluster-tools

test test-race test-unit test-alerts compat demo: helm

test-alerts: ## Check the alerts and the dashboard's queries; needs promtool
	PROMTOOL='$(PROMTOOL)' go test -vet=off -count=1 -tags=promtool -run=Promtool ./test/chart

test-images: ## Build IMITATION_IMAGE, which test-cluster needs on the nodes
	GOOS=linux $(STATIC_GO) build -o bin/cluster/imitation ./test/cluster/imitation
	$(CONTAINER_TOOL) build --tag '$(IMITATION_IMAGE)' --file test/cluster/imitation/Dockerfile bin/cluster

cluster-tools: $(HELM3) $(HELM4)
	$(STATIC_GO) build -ldflags -w -o bin/cluster/ ./cmd/kubectl-sexton
	$(STATIC_GO) build -C test/cluster/certmanager -ldflags -w -o '$(CURDIR)/bin/cluster/certmanager' .

test-cluster: cluster-tools ## Test the chart on the disposable cluster of CLUSTER_KUBECONFIG
	$(if $(CLUSTER_KUBECONFIG),,$(error set CLUSTER_KUBECONFIG to the kubeconfig of a cluster that you can throw away))
	$(STATIC_GO) test -vet=off -count=1 -timeout=40m -tags=cluster -v $(TEST_FLAGS) ./test/cluster -args \
		-cluster='$(abspath $(CLUSTER_KUBECONFIG))' -image='$(IMAGE)' -imitation-image='$(IMITATION_IMAGE)' \
		-earlier-image='$(EARLIER_IMAGE)' -helm3='$(HELM3)' -helm4='$(HELM4)' \
		-plugin='$(CURDIR)/bin/cluster/kubectl-sexton' -cert-manager='$(CURDIR)/bin/cluster/certmanager'
