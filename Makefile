VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
BUILD     := CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.version=$(VERSION)"
SHA256    := $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: build test lint bench dist

build:
	$(BUILD) -o gateway ./cmd/gateway

test:
	go test -race ./...

lint:
	golangci-lint run

bench:
	go run ./bench

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=sluice-$(VERSION)-$$platform; \
		GOOS=$${platform%-*} GOARCH=$${platform#*-} $(BUILD) -o dist/$$name/gateway ./cmd/gateway; \
		cp -R README.md LICENSE configs docs dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(SHA256) *.tar.gz > SHA256SUMS
