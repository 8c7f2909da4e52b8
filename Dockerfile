FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/branchworker \
    && /opt/branchworker/bin/pip install --no-cache-dir "/source[postgres]"

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git git-lfs openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
# ssh needs an account, and a new volume takes its owner and mode from this directory.
RUN useradd --uid 10001 --create-home branchworker \
    && install -d -o branchworker -g branchworker -m 700 /var/lib/branchworker
COPY --from=build /opt/branchworker /opt/branchworker
ENV PATH=/opt/branchworker/bin:$PATH
USER 10001
VOLUME /var/lib/branchworker
EXPOSE 8417
# tini reaps what Git and ssh leave behind.
ENTRYPOINT ["tini", "--", "branchworker"]
CMD ["serve", "--config", "/etc/branchworker/service.toml", "--log-format", "json"]
