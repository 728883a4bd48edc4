export CGO_ENABLED := 0

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build test peers lint bench

build:
	go build -trimpath -ldflags='-s -w' -o bin/patchbay .

test:
	go test ./...

# The binary against the official JavaScript SDKs of A2A, MCP and AG-UI. It needs Node 20.
peers: build
	cd proto/peers && npm ci --no-audit --no-fund && npm test

lint: $(LINT)
	$(LINT) run
	go vet ./...

# For example: make bench ARGS='-duration 3s -only "^run$$"'
bench: build
	go run ./proto/bench $(ARGS)

$(LINT):
	GOBIN=$(abspath $(dir $@)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
