# The same source gives the same bytes only with the same compiler, so the
# built-in module has a pinned one. Go fetches it if yours is another.
PLUGIN_TOOLCHAIN := go1.26.8
BUILD_BUILTIN := GOTOOLCHAIN=$(PLUGIN_TOOLCHAIN) GOOS=wasip1 GOARCH=wasm GOWASM= GOEXPERIMENT= GOFLAGS= \
	$(GO) build -buildmode=c-shared -trimpath -buildvcs=false -ldflags='-s -w -buildid='

GENERATE += plugins
LINT += lint-plugins

.PHONY: plugins lint-plugins
plugins: ## Rebuild plugins/builtin.wasm from its source
	$(BUILD_BUILTIN) -o plugins/builtin.wasm ./plugins/internal/module
	@chmod 644 plugins/builtin.wasm

lint-plugins:
	GOOS=wasip1 GOARCH=wasm $(GO) vet -trimpath ./sdk/...
	$(BUILD_BUILTIN) -o .tools/builtin.wasm ./plugins/internal/module
	@cmp -s .tools/builtin.wasm plugins/builtin.wasm || \
		{ echo "plugins/builtin.wasm does not match its source: run 'make plugins'" >&2; exit 1; }
