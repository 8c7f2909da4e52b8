PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-postgres lint bench

# The folder is outside the checkout, so nothing can be published to this project's repository.
demo: .venv/.run
	@demo=$$(mktemp -d) && mkdir "$$demo/notes" && set -e && \
	sync="$(BIN)/branchworker sync $$demo/notes --state-dir $$demo/state" && \
	echo "Buy milk" > "$$demo/notes/todo.md" && $$sync && \
	echo "Buy bread" >> "$$demo/notes/todo.md" && $$sync && \
	git --no-pager --git-dir "$$demo/state/remote.git" log --format='%h %an: %s'

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --quiet

test-postgres: .venv/.test
	$(BIN)/pytest --numprocesses auto --quiet --postgres tests/worker tests/server \
		tests/faults/test_large_calls.py tests/publishing/test_landing.py

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package branchworker

bench: .venv/.bench .venv/.test
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
