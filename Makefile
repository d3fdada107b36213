# Each target sets up .venv by itself. It borrows the torch that PYTHON has. If there is none, or
# if you set TORCH_VERSION, it installs that version.
PYTHON ?= python3
TORCH_VERSION ?=
DEFAULT_TORCH_VERSION := 2.13.0
VENV ?= .venv
ARGS ?=
SANITIZER ?= compute-sanitizer
GPU_SECONDS ?=
# How many processes run the tests. Each needs up to 3 GiB; 0 runs them in pytest's own.
JOBS ?= $(shell cores=$$(nproc); echo $$((cores < 8 ? cores : 8)))

RUN := $(VENV)/bin/python
PYTEST = $(RUN) -m pytest --numprocesses=$(JOBS) --dist=loadgroup
INSTALL := $(RUN) -m pip install --quiet
TORCH_READY := $(VENV)/.torch-$(or $(TORCH_VERSION),any)
FIND_TORCH := import importlib.util, pathlib; spec = importlib.util.find_spec("torch"); \
  print(pathlib.Path(spec.origin).parents[1] if spec else "")
BORROW := import pathlib, sys, sysconfig; \
  pathlib.Path(sysconfig.get_path("purelib"), "borrowed-torch.pth").write_text(sys.argv[1])
# A tool that came with the borrowed packages has its script beside PYTHON, not in .venv.
TOOLS = PATH="$(VENV)/bin:$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$$PATH"
GPU_CHECK = $(PYTHON) -m benchmarks gpu-check --sanitizer="$(SANITIZER)" $(GPU_SECONDS:%=--seconds=%)
# The whole library is built again with sanitizers. Python is not, so their runtime is preloaded,
# with the C++ one so that exceptions work. At -O3 that build would take several times as long.
SANITIZE := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all
SANITIZED = TORCH_EXT_CXXFLAGS="$(SANITIZE)" TORCH_EXT_CUDA=0 CXX="env -u LD_PRELOAD $(CXX)" \
  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0
# The tests of what the package does, and not of the native library itself.
PORTABLE_TESTS := tests/contract tests/ops tests/tensor_array tests/collation tests/stored \
  tests/core/test_overlap.py tests/compiler/test_compiled_mutations.py \
  tests/compiler/test_dynamic_programs.py tests/integrations/test_forking.py
# A wheel must use the copies of these that torch has loaded, so auditwheel may not bundle them.
TORCH_LIBRARIES := libc10.so libc10_cuda.so libtorch_cpu.so libtorch_cuda.so libtorch_python.so libcudart.so.*
# This checkout comes before any torch_ext among the borrowed packages.
export PYTHONPATH := $(CURDIR)

.PHONY: demo test test-slow test-portable sanitize fuzz wheel install-check bench jobs peers sweep gpt2 batching lint gpu-check gpu-test gpu-bench clean
.PRECIOUS: $(VENV)/.extra-%

demo: $(VENV)/.extra-demo
	$(RUN) examples/demo.py

test: $(VENV)/.extra-test
	$(RUN) -m torch_ext
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/.extra-test
	$(RUN) -m torch_ext
	$(PYTEST) -m slow $(ARGS)

test-portable: $(VENV)/.extra-test
	TORCH_EXT_NATIVE=0 $(PYTEST) -m "not slow or portable" $(PORTABLE_TESTS) $(ARGS)

sanitize: $(VENV)/.extra-test
	$(SANITIZED) $(RUN) -m torch_ext
	$(SANITIZED) $(PYTEST) --capture=sys -m sanitized $(ARGS)

fuzz: $(VENV)/.extra-test
	$(if $(WITH_SANITIZERS),$(SANITIZED)) $(RUN) -m tests.fuzz $(ARGS)

# auditwheel tags the wheel with the oldest glibc that can load it, so that pip can tell.
wheel: $(VENV)/.extra-wheel
	rm -rf build/wheel
	TORCH_EXT_BINARY_WHEEL=1 $(RUN) -m pip wheel --no-build-isolation --no-deps --wheel-dir=build/wheel .
	$(TOOLS) $(RUN) -m auditwheel repair $(TORCH_LIBRARIES:%='--exclude=%') --wheel-dir=dist $(ARGS) build/wheel/*.whl

install-check: $(VENV)/.extra-test
	$(RUN) -m pytest tests/building/installs.py $(ARGS)

sweep: $(VENV)/.extra-bench
	$(RUN) -m benchmarks sweep $(ARGS)

bench: $(VENV)/.extra-bench
	$(RUN) -m benchmarks operators $(ARGS)

jobs: $(VENV)/.extra-jobs
	$(RUN) -m benchmarks jobs $(ARGS)

peers: $(VENV)/.extra-peers
	$(RUN) -m benchmarks peers $(ARGS)

gpt2: $(VENV)/.extra-examples
	$(RUN) examples/decode_gpt2.py $(ARGS)

batching: $(VENV)/.extra-examples
	$(RUN) examples/continuous_batching.py $(ARGS)

lint: $(VENV)/.extra-lint
	$(TOOLS) ruff check .
	$(TOOLS) ruff format --check .
	$(RUN) -m mypy
	$(TOOLS) lint-imports --no-cache --no-logo
	find csrc tests examples -regex '.*\.\(cpp\|h\|cu\|cuh\)' | $(TOOLS) xargs clang-format --dry-run --Werror

# These install nothing, so they work offline. PYTHON needs torch, ninja, pytest, hypothesis and
# matplotlib. Their files go to the folder OUT, if that is set.
gpu-check:
	$(GPU_CHECK) test bench -- $(ARGS)

gpu-test:
	$(GPU_CHECK) test

gpu-bench:
	$(GPU_CHECK) bench -- $(ARGS)

gpu-test-%:
	$(GPU_CHECK) test_$*

gpu-%check:
	$(GPU_CHECK) $*check

clean:
	rm -rf $(VENV) build dist results *.egg-info

$(TORCH_READY):
	$(PYTHON) -m venv $(VENV)
	rm -f $(VENV)/.torch-*
	@found=$$($(PYTHON) -c '$(FIND_TORCH)'); \
	if [ -n "$$found" ] && [ -z "$(TORCH_VERSION)" ]; then \
	  echo "Using the torch in $$found"; $(RUN) -c '$(BORROW)' "$$found"; \
	else \
	  wanted=torch==$(or $(TORCH_VERSION),$(DEFAULT_TORCH_VERSION)); \
	  echo "Installing $$wanted"; $(INSTALL) $$wanted; \
	fi
	touch $@

$(VENV)/.extra-%: pyproject.toml setup.py $(TORCH_READY)
	$(INSTALL) --editable '.[$*]'
	touch $@
