# These also need Helm, and for images Docker, Podman or Buildah. See docs/kubernetes.md.

APP_VERSION := $(shell sed -n 's/^appVersion: //p' deploy/k8s/Chart.yaml)
REGISTRY ?= localhost
TAG ?= $(APP_VERSION)
ARCH ?= $(shell go env GOARCH)
BUILDER ?= $(firstword $(foreach tool,docker podman buildah,$(shell command -v $(tool))))
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
NAMESPACE ?= ration

RELEASE_BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w $(LDFLAGS)'

# $(call build-image,NAME,PACKAGES)
define build-image
rm -rf dist/image/$1
GOOS=linux GOARCH=$(ARCH) $(RELEASE_BUILD) -o dist/image/$1/ $2
chmod 755 dist/image/$1/*
$(or $(BUILDER),$(error install Docker or Podman or Buildah)) build \
	--platform linux/$(ARCH) -f deploy/Dockerfile -t $(REGISTRY)/$1:$(TAG) dist/image/$1
endef

.PHONY: image example-image manifests dist e2e

# Outside a Git checkout there is no other version to stamp.
image dist: VERSION := $(or $(VERSION),$(APP_VERSION))

image: ## Build the image REGISTRY/ration:TAG
	$(call build-image,ration,./cmd/...)

example-image: ## Build REGISTRY/ration-example:TAG, for deploy/example and e2e
	$(call build-image,ration-example,./examples/multitenant ./deploy/e2e/load)

manifests: ## Write dist/ration.yaml for NAMESPACE, with the file VALUES if given
	mkdir -p dist
	umask 077 && helm template ration deploy/k8s --no-hooks --namespace $(NAMESPACE) \
		--set-string image.repository=$(REGISTRY)/ration,image.tag=$(TAG) $(VALUES:%=--values %) >dist/ration.yaml

dist: ## Build archives, the packaged chart and checksums into dist/release/
	rm -rf dist/release
	helm package deploy/k8s --destination dist/release
	set -e; for platform in $(PLATFORMS); do \
		name=ration-$(VERSION)-$$platform; \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(RELEASE_BUILD) -o dist/release/$$name/ ./cmd/...; \
		cp -R $(wildcard README.md LICENSE) docs dist/release/$$name/; \
		tar -C dist/release -czf dist/release/$$name.tar.gz $$name; \
		rm -r dist/release/$$name; \
	done
	cd dist/release && shasum -a 256 ration-* >SHA256SUMS

e2e: ## Test the chart through faults on the cluster E2E_CONTEXT
	$(if $(E2E_CONTEXT),,$(error name a throwaway cluster's context in E2E_CONTEXT; see docs/kubernetes.md))
	E2E_REGISTRY=$(REGISTRY) E2E_TAG=$(TAG) go test -tags e2e -count 1 -timeout 20m -v ./deploy/e2e
