#!/usr/bin/env bash
# Makes two images from Debian's packages, for an engine that can pull none: defend-debian, to pass
# as BASE, and defend-prometheus, to pass as PROMETHEUS_IMAGE. Those that exist are kept.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! docker image inspect defend-debian >/dev/null 2>&1; then
    mmdebstrap --quiet --variant=essential \
        --include=python3,python3-venv,passwd,ca-certificates,libstdc++6 bookworm "$work/base.tar"
    docker import "$work/base.tar" defend-debian
fi

if ! docker image inspect defend-prometheus >/dev/null 2>&1; then
    mmdebstrap --quiet --variant=extract --include=prometheus bookworm "$work/prometheus.tar"
    mkdir "$work/context"
    tar -xf "$work/prometheus.tar" -C "$work/context" ./usr/bin/prometheus ./usr/bin/promtool
    docker build --quiet --tag defend-prometheus --file - "$work/context" <<'DOCKERFILE'
FROM defend-debian
COPY usr /usr
RUN install -d -o nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
DOCKERFILE
fi
