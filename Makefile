# The everyday commands. CMake does the building, and scripts/ installs what is missing.

MODEL = HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT = In a few sentences, why is the sky blue?
PREFIX = /usr/local
BUILD = build
CMAKE_FLAGS =
FUZZ_SECONDS = 600
FUZZ_FOLDER = $(BUILD)/fuzz/runs
FUZZ_TARGETS =

# zsh and dash leave the ~ of PREFIX=~/.local as it is.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))

export CMAKE_GENERATOR ?= Ninja
export DUNLIN_BUILD = $(abspath $(BUILD))

# The prompt reaches the program through the environment, so that neither make nor the shell rewrites it.
unexport PROMPT
run: export RUN_PROMPT := $(value PROMPT)

.PHONY: all run installables install uninstall deb cuda test check-metal test-agents test-arm64 test-page test-real test-programs lint format clean
.PHONY: fuzz test-endurance test-memory test-threads
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@scripts/cuda-compiler offer
	@cmake -B $(BUILD) $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --target dunlin

run: all
	@$(BUILD)/dunlin run --foreground -- "$(MODEL)" $${RUN_PROMPT:+"$$RUN_PROMPT"}

installables: all
	@cmake --build $(BUILD) --target libdunlin

install: installables
	cmake --install $(BUILD) --prefix "$(PREFIX)"

uninstall:
	@scripts/uninstall "$(DESTDIR)$(PREFIX)"

deb: cuda installables
	@scripts/install-packages deb
	cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)

cuda:
	@scripts/cuda-compiler install

test: test-programs
	@scripts/test $(BUILD)

test-memory:
	@$(MAKE) test BUILD=$(BUILD)/memory CMAKE_FLAGS='-DDUNLIN_SANITIZE=address,undefined $(CMAKE_FLAGS)'

# Clang's ThreadSanitizer takes half the time of GCC 12's.
test-threads:
	@scripts/install-packages threads
	@CC=clang CXX=clang++ $(MAKE) test BUILD=$(BUILD)/threads CMAKE_FLAGS='-DDUNLIN_SANITIZE=thread $(CMAKE_FLAGS)'

test-endurance: test-programs
	@scripts/install-packages endurance
	@scripts/python-environment .venv tests/requirements.txt
	cmake --build $(BUILD) --target starved_dunlin
	.venv/bin/python -m pytest -rP tests/endurance

fuzz:
	@scripts/install-packages build fuzz
	@scripts/python-environment .venv tests/requirements.txt
	cmake -B $(BUILD)/fuzz -DDUNLIN_FUZZ=ON -DCMAKE_C_COMPILER=clang $(CMAKE_FLAGS)
	cmake --build $(BUILD)/fuzz --target fuzz
	.venv/bin/python tests/fuzz/run.py $(BUILD)/fuzz/fuzz "$(FUZZ_FOLDER)" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test-page: all
	@scripts/install-packages page
	@scripts/python-environment .venv tests/requirements.txt
	.venv/bin/python -m pytest tests/page

test-agents: test-programs
	@scripts/install-agents $(BUILD)/agents
	$(BUILD)/agents/python/bin/python -m pytest -s tests/agents tests/real/test_tool_calls.py

check-metal:
	@scripts/install-packages build test metal
	@scripts/python-environment .venv-metal tests/metal/requirements.txt
	cmake -B $(BUILD) -DDUNLIN_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) --target metal_checks
	ctest --test-dir $(BUILD) -C Metal -R '^metal_' --output-on-failure --no-tests=error \
	    --parallel $$(getconf _NPROCESSORS_ONLN)
	.venv-metal/bin/python -m pytest tests/metal
	scripts/build-macos .venv-metal/bin/python $(BUILD)/macos

test-arm64:
	@scripts/test-arm64 $(BUILD)/arm64

test-real: test-programs
	@scripts/install-packages real
	@scripts/python-environment .venv-real tests/real/requirements.txt
	@# Its benchmark pins a `datasets` that no current huggingface-hub goes with, and the tests use only its model.
	@.venv-real/bin/python -m pip install --quiet --disable-pip-version-check --no-deps dflash==0.1.0
	.venv-real/bin/python -m pytest tests/real -k 'not perplexity_is_mlxs'
	@# On Linux MLX brings a BLAS that would take hours over this one.
	LD_PRELOAD=libopenblas.so.0 .venv-real/bin/python -m pytest tests/real/test_types.py -k perplexity_is_mlxs

test-programs:
	@scripts/install-packages build test
	cmake -B $(BUILD) -DDUNLIN_TESTS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD)

lint: test-programs
	@scripts/lint check $(BUILD)

format:
	@scripts/lint format

clean:
	rm -rf $(BUILD)
