"""Pages in a Git repository, behind any number of workers.

    REMOTE=git@example.com:site.git gunicorn --workers 4 flask_app:app

The workers share one state directory, with or without `--preload`. Whichever takes a request,
writes are published in the order in which they were acknowledged.
"""

import math
import os
from dataclasses import asdict

from flask import Flask, abort, request

from branchworker import GitError, GitTarget, InvalidInput, NotFound, Paused, Service, WaitTimeout

service = Service(os.environ.get("STATE_DIR", "state"))
site = service.add_target(GitTarget("site", os.environ["REMOTE"], path="pages", window=0))
app = Flask(__name__)


@app.put("/pages/<path:name>")
def write(name):
    # With a key, a client whose worker was killed can send its request again.
    receipt = site.write(name, request.get_data(), key=request.headers.get("Idempotency-Key"))
    return {"receipt": receipt.id}, 202


@app.post("/pages/<path:name>")
def append(name):
    # A conditional write: if another change comes between, it is made again on top of that.
    added = request.get_data()
    outcome = site.update(name, lambda old: (old or b"") + added, timeout="20s")
    return asdict(outcome), 409 if outcome.status == "refused" else 200


@app.get("/pages/<path:name>")
def read(name):
    content = site.read(name, max_age="10s")
    return abort(404) if content is None else (content, {"Content-Type": "text/plain"})


@app.get("/receipts/<receipt_id>")
def outcome(receipt_id):
    found = service.receipt(receipt_id).outcome
    return asdict(found) if found else {"status": "pending"}


@app.errorhandler(InvalidInput)
@app.errorhandler(NotFound)
def explain(error):
    return {"error": str(error)}, 404 if isinstance(error, NotFound) else 400


@app.errorhandler(Paused)
def paused(error):
    return {"error": "nothing was stored"}, 503, {"Retry-After": math.ceil(error.retry_after)}


@app.errorhandler(GitError)
def unreachable(error):
    app.logger.warning("%s", error)  # it names the remote, which is not for clients
    return {"error": "the repository cannot be read now"}, 502


@app.errorhandler(WaitTimeout)
def unconfirmed(error):
    return {"error": "not confirmed in time; it may still be published"}, 504
