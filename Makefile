PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

# Publishes a sample folder to a local repository in .demo/, never to this project's own.
demo: .venv/.run
	@mkdir -p .demo/notes && date >> .demo/notes/journal.md
	$(BIN)/branchworker sync .demo/notes --state-dir .demo/state
	@git --git-dir .demo/state/remote.git log --format='%h %an: %s'

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --quiet

lint: .venv/.lint .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .typing && ../$(BIN)/mypy --config-file ../pyproject.toml --package branchworker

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
