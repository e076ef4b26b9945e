# Each target installs what it lacks and says so, or prints the command where it may not.
# Builds go to ~/.cache/freshet/target unless CARGO_TARGET_DIR is set; scripts/env.sh has the details.

SHELL := bash
ENV := source scripts/env.sh &&

.PHONY: help run group cluster test lint bench dist image-test release build-tools

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 13

run: release ## Build a release binary and start it with the demo and the console; ARGS='--port 5478' adds flags
	@$(ENV) FRESHET_WEB_PORT=$${FRESHET_WEB_PORT:-8477} exec "$$CARGO_TARGET_DIR/release/freshet" --demo $(ARGS)

group: release ## Start a primary and two standbys on this machine
	@$(ENV) exec scripts/start-group "$$CARGO_TARGET_DIR/release/freshet" $(ARGS)

cluster: release ## Start a server and two workers on this machine
	@$(ENV) exec scripts/start-cluster "$$CARGO_TARGET_DIR/release/freshet" $(ARGS)

# With --workspace every crate's tests ask for the same features, and so share one build of the dependencies.
test: build-tools ## Run the tests; ARGS=window runs those with that in their name
	$(ENV) tests/setup.sh
	$(ENV) cargo build --locked --workspace
	$(ENV) cargo test --locked --workspace $(ARGS)
	$(if $(filter-out console,$(ARGS)),,$(ENV) FRESHET_BIN="$$CARGO_TARGET_DIR/debug/freshet" npm --prefix console --silent test)

lint: build-tools ## Check formatting, lints and types
	$(ENV) cargo fmt --all --check
	$(ENV) cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/lint-python
	npm --prefix console --silent run lint

bench: build-tools ## Run the benchmarks; ARGS goes to bench/run
	$(ENV) bench/run $(ARGS)

dist: ## Build dist/freshet-VERSION-TARGET.tar.gz, which needs nothing from this machine
	scripts/dist

image-test: ## Build docker/Dockerfile with buildah, and try the image
	scripts/image-test

release: build-tools
	@command -v psql >/dev/null || scripts/install-packages postgresql-client || true
	$(ENV) cargo build --locked --release --package freshet

build-tools:
	@scripts/install-build-tools
	@scripts/build-console
