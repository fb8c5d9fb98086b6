PYTHON ?= python3
VENV ?= .venv
BENCH ?= rivals overhead experts limits masking long_history memory trace_tools first_audio docs_search collect
BIN := $(VENV)/bin
# The lock file pins every version. Used as constraints, it installs only what is asked for.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile
ENVIRONMENTS := $(basename $(notdir $(wildcard tests/environments/*.in)))
JS := tests/environments/js examples/javascript

# Questions reach the program through the environment, so the shell never reads them.
export ONETREE_QUESTION := $(value Q)
QUESTION := $(if $(value Q),-- "$$ONETREE_QUESTION")
unexport Q
# Container images often set this. Each of the tests' many processes would then compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo by-hand run-children run-parent run-voice compare doctor langfuse replicas test-fast test test-peers
.PHONY: bench lock lint lint-style lint-types lint-windows

demo: $(VENV)/.app  ## Start the children, compare before and after, stop them. Q="your question"
	@$(BIN)/onetree demo $(QUESTION)

by-hand: $(VENV)/.app  ## The technique in plain OpenTelemetry: run examples/by_hand, and print its tree
	@$(BIN)/python examples/by_hand/run.py $(QUESTION)

run-children: $(VENV)/.app  ## Run the children until Ctrl-C. MORE=your_agent.py RUNTIME=langchain
	@$(BIN)/onetree children $(MORE) $(if $(RUNTIME),--runtime $(RUNTIME))

run-parent: $(VENV)/.app  ## Chat with the parent
	@$(BIN)/onetree parent $(QUESTION)

run-voice: $(VENV)/.speech $(VENV)/.voice  ## Run the talking pair programmer at http://127.0.0.1:9010
	@$(BIN)/python examples/voice/run_voice.py

compare: $(VENV)/.app  ## Ask running children twice: raw, then filtered
	@$(BIN)/onetree compare $(QUESTION)

doctor: $(VENV)/.app  ## Check settings, model, children and Langfuse
	@$(BIN)/onetree doctor

langfuse: $(VENV)/.app  ## Start a Langfuse of your own, in Docker
	@$(BIN)/python deploy/up.py langfuse

replicas: $(VENV)/.app  ## Start replicated children behind a proxy, in Docker
	@$(BIN)/python deploy/up.py replicas

test-fast: $(VENV)/.dev  ## The logic tests, in seconds
	$(BIN)/pytest -q -n 2 -m fast

test: $(VENV)/.dev  ## The demo, the library and the commands
	$(PYTEST) -m "not slow and not peer"

test-peers: $(VENV)/.dev $(VENV)/.adot $(VENV)/.speech $(ENVIRONMENTS:%=.venv-%/.library) $(JS:%=%/node_modules/.ready)  ## Other people's software, the installs, and what is slow
	@$(MAKE) --silent $(VENV)/.voice || echo "The one test that needs the voice cannot run." >&2
	$(PYTEST) -m "slow or peer"
	.venv-oldest/bin/pytest -q -n 2 $$(grep -rl pytest.mark.library tests --include='test_*.py')

lint: lint-style lint-types lint-windows

lint-style: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo

lint-types: $(VENV)/.dev $(VENV)/.speech
	$(BIN)/mypy

lint-windows: $(VENV)/.dev $(VENV)/.speech
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 src

bench: $(VENV)/.dev $(VENV)/.voice .venv-scrubbers/.ready .venv-a2a1/.library  ## Measure all that docs/performance.md reports. BENCH=overhead for one part
	@for part in $(BENCH); do echo; echo "## $$part"; $(BIN)/python -m benchmarks.$$part || exit; done

lock: $(BIN)/uv  ## Pin again after a change to pyproject.toml
	$(PIN) --all-extras --group dev pyproject.toml -o requirements.lock
	$(PIN) --group adot -o tests/environments/adot.lock
	@for name in $(ENVIRONMENTS); do \
		$(PIN) $$([ $$name != oldest ] || echo --resolution lowest-direct) --extra tools \
			library/pyproject.toml tests/environments/$$name.in -o tests/environments/$$name.lock || exit; done
	@for folder in $(JS); do npm install --package-lock-only --prefix $$folder || exit; done

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "onetree needs Python 3.11 or newer: try make PYTHON=python3.11")'
	@echo "Setting up $(VENV) (once, about a minute)..." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15 >&2

$(VENV)/.app: pyproject.toml requirements.lock | $(BIN)/uv
	@$(INSTALL) --compile-bytecode --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.app
	@$(INSTALL) --compile-bytecode --group dev
	@touch $@

# Apart from the rest, because it brings some fifty instrumentations, and holds protobuf back.
$(VENV)/.adot: tests/environments/adot.lock | $(BIN)/uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement $< --target $(VENV)/adot
	@touch $@

$(VENV)/.speech: $(VENV)/.app
	@echo "Installing the speech engines (once)..." >&2
	@$(INSTALL) --compile-bytecode --editable '.[speech]'
	@touch $@

$(VENV)/.voice: examples/voice/fetch_voice.py | $(VENV)/.speech
	@$(BIN)/python examples/voice/fetch_voice.py
	@touch $@

# Other SDKs cannot share an environment with Strands. Each tests/environments/NAME.in gets its own.
.PRECIOUS: .venv-%/.ready
.venv-%/.ready: tests/environments/%.lock | $(BIN)/uv
	@$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	@$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	@touch $@

.venv-%/.library: .venv-%/.ready library/pyproject.toml $(shell find src -type f -not -name '*.pyc')
	@$(BIN)/uv pip install --quiet --python $(@D)/bin/python --no-deps --reinstall ./library
	@touch $@

# The JavaScript SDK, for the peer and the example that use it.
%/node_modules/.ready: %/package-lock.json
	@command -v npm >/dev/null || { echo "This needs Node.js 20.6 or newer, with npm." >&2; exit 1; }
	@cd $* && npm ci --loglevel error >&2
	@touch $@
