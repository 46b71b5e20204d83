# What users install: the plugin, the image, the chart, and the packages of all three.

PREFIX ?= $(HOME)/.local
IMAGE ?= sexton:$(VERSION)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
# Where the archives will be published, for the krew manifest.
DOWNLOAD_URL ?= .
CONTAINER_TOOL ?= docker

GORELEASER_VERSION := $(if $(MICROMAMBA),2.11.2,2.15.1)
GORELEASER := $(CACHE)/goreleaser-$(GORELEASER_VERSION)/bin/goreleaser
HELM4_VERSION := $(if $(MICROMAMBA),4.2.0,4.3.2)
HELM4 := $(CACHE)/helm-$(HELM4_VERSION)/bin/helm

comma := ,
platforms = $(subst $(comma), ,$(PLATFORMS))
# Nodes run Linux, so every architecture gets an image.
architectures = $(sort $(notdir $(platforms)))
controllers = $(architectures:%=bin/linux_%/sexton)
IMAGE_TOOL = CGO_ENABLED=0 go run -ldflags '$(LDFLAGS)' ./charts/image

.PHONY: install deploy dist image chart-files helm always

install: ## Put the plugin and its completion into PREFIX/bin
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/kubectl-sexton
	mkdir -p '$(DESTDIR)$(prefix)/bin'
	install -m 755 bin/kubectl-sexton '$(DESTDIR)$(prefix)/bin/'
	ln -sf kubectl-sexton '$(DESTDIR)$(prefix)/bin/kubectl_complete-sexton'

# Not every shell expands the tilde of PREFIX=~/.local.
prefix = $(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(patsubst ~%,%,$(PREFIX)),$(PREFIX))

ifeq ($(filter deploy,$(MAKECMDGOALS)) $(origin IMAGE),deploy file)
$(error set IMAGE to a repository that you can push to and your cluster can pull from: make deploy IMAGE=REGISTRY/sexton)
endif

deploy: $(controllers) $(HELM4) ## Push IMAGE, and install or upgrade the chart in your current cluster
	$(IMAGE_TOOL) push '$(IMAGE)' $(controllers) > bin/image.yaml
	$(HELM4) upgrade --install sexton charts/sexton --namespace sexton-system --create-namespace --wait \
		--reset-then-reuse-values $(HELM_FLAGS) --values bin/image.yaml

dist: $(controllers) $(GORELEASER) $(HELM4) tools ## Write the packages for PLATFORMS into dist/
	rm -rf dist && mkdir dist
	sed 's/go_first_class/$(subst /,_,$(platforms:%=%$(comma)))/' .goreleaser.yaml > bin/goreleaser.yaml
	VERSION='$(VERSION)' DOWNLOAD_URL='$(DOWNLOAD_URL)' $(GORELEASER) release --snapshot --clean --timeout 1h --config bin/goreleaser.yaml
	cp bin/goreleaser/kubectl-sexton_$(VERSION)_* dist/
	cp bin/goreleaser/krew/sexton.yaml dist/krew.yaml
	$(HELM4) package charts/sexton --destination dist
	$(KUBERNETES)/kubectl kustomize config/default > bin/install.yaml
	sed 's|image: sexton$$|image: $(IMAGE)|' bin/install.yaml > dist/install.yaml
	for arch in $(architectures); do \
		$(IMAGE_TOOL) save '$(IMAGE)' dist/sexton-image_$(VERSION)_linux_$$arch.tar bin/linux_$$arch/sexton || exit; \
	done
	cd dist && sha256sum * > checksums.txt

bin/linux_%/sexton: always
	CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -trimpath -ldflags '-s $(LDFLAGS)' -o $@ ./cmd/sexton

image: ## Build IMAGE from the Dockerfile; IMAGE_FLAGS can add --platform or --push
	$(CONTAINER_TOOL) build --build-arg VERSION='$(VERSION)' --tag '$(IMAGE)' $(IMAGE_FLAGS) .

chart-files:
	cp config/crd/bases/sexton.dev_cleanups.yaml charts/sexton/files/crd.yaml
	cp config/rbac/role.yaml charts/sexton/files/role.yaml
	cp config/rbac/confinement.yaml charts/sexton/files/confinement.yaml
	go run ./charts/readme charts/sexton

helm: $(HELM4)

$(CACHE)/helm-%/bin/helm:
ifdef MICROMAMBA
	$(MICROMAMBA) create --yes --quiet --prefix '$(CACHE)/helm-$*' --channel conda-forge kubernetes-helm=$*
else
	GOBIN='$(@D)' go install helm.sh/helm/v$(firstword $(subst ., ,$*))/cmd/helm@v$*
endif

$(GORELEASER):
ifdef MICROMAMBA
	$(MICROMAMBA) create --yes --quiet --prefix '$(dir $(@D))' --channel conda-forge goreleaser=$(GORELEASER_VERSION)
else
	GOBIN='$(@D)' go install github.com/goreleaser/goreleaser/v2@v$(GORELEASER_VERSION)
endif
