PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

# The folder is outside the checkout, so nothing can be published to this project's repository.
demo: .venv/.run
	@demo=$$(mktemp -d) && mkdir "$$demo/notes" && set -e && \
	sync="$(BIN)/branchworker sync $$demo/notes --state-dir $$demo/state" && \
	echo "Buy milk" > "$$demo/notes/todo.md" && $$sync && \
	echo "Buy bread" >> "$$demo/notes/todo.md" && $$sync && \
	git --no-pager --git-dir "$$demo/state/remote.git" log --format='%h %an: %s'

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --quiet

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
