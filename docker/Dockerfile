# docker build -f docker/Dockerfile --target pki|server|vehicle|vehicle-cuda -t NAME .
# BASE is any image with Python 3.11 or newer, its venv module, libstdc++ and useradd.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS base
COPY docker/sources.sh /opt/defend/
# The root file system can be read-only, so modules are compiled when they are installed.
ENV HOME=/data PATH=/opt/defend/venv/bin:$PATH PYTHONUNBUFFERED=1 \
    UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/defend/venv
RUN --mount=source=docker/wheels,target=/wheels . /opt/defend/sources.sh \
    && useradd --uid 10001 --user-group --home-dir /data defend \
    && python3 -m venv /opt/defend/venv \
    && pip install --no-cache-dir uv \
    && install -d -o defend -g defend -m 0700 /data
WORKDIR /data
ENTRYPOINT ["defend"]

# The libraries' layers depend on these lists alone, so they outlast other changes of the project.
FROM base AS lists
WORKDIR /lists
COPY pyproject.toml .
RUN --mount=source=docker/wheels,target=/wheels export UV_TORCH_BACKEND=cpu \
    && . /opt/defend/sources.sh \
    && list="uv pip compile pyproject.toml --quiet --no-header --no-annotate" \
    && $list --extra server -o server.txt \
    && $list --extra vehicle -c server.txt -o vehicle.txt \
    && $list --extra pki -c server.txt -o pki.txt \
    && grep ^torch server.txt >torch.txt

# One mount: beside a mount of its subfolder, Docker 20.10 does not notice that the source changed.
FROM base AS project
RUN --mount=target=/source WHEELS=/source/docker/wheels && . /opt/defend/sources.sh \
    && uv pip install --no-deps --prefix /project/venv /source \
    && cp /source/docker/*.py /project/

FROM base AS pki-libraries
COPY --from=lists /lists/pki.txt /opt/defend/
RUN --mount=source=docker/wheels,target=/wheels . /opt/defend/sources.sh \
    && uv pip install -r /opt/defend/pki.txt

FROM pki-libraries AS torch
COPY --from=lists /lists/torch.txt /opt/defend/
RUN --mount=source=docker/wheels,target=/wheels export UV_TORCH_BACKEND=cpu \
    && . /opt/defend/sources.sh && uv pip install -r /opt/defend/torch.txt

FROM torch AS vehicle-libraries
COPY --from=lists /lists/vehicle.txt /opt/defend/
RUN --mount=source=docker/wheels,target=/wheels export UV_TORCH_BACKEND=cpu \
    && . /opt/defend/sources.sh && uv pip install -r /opt/defend/vehicle.txt

FROM vehicle-libraries AS server-libraries
COPY --from=lists /lists/server.txt /opt/defend/
RUN --mount=source=docker/wheels,target=/wheels export UV_TORCH_BACKEND=cpu \
    && . /opt/defend/sources.sh && uv pip install -r /opt/defend/server.txt

# PyTorch's default Linux build brings the CUDA libraries, and the host brings the driver.
# CUDA names another of its builds, such as cu126 for older cards and drivers.
FROM pki-libraries AS cuda-libraries
ARG CUDA
COPY pyproject.toml /opt/defend/
RUN --mount=source=docker/wheels,target=/wheels [ -z "$CUDA" ] || export UV_TORCH_BACKEND="$CUDA"; \
    . /opt/defend/sources.sh && uv pip install -r /opt/defend/pyproject.toml --extra vehicle

FROM pki-libraries AS pki
COPY --from=project /project /opt/defend
USER 10001:10001
EXPOSE 9443
CMD ["pki", "serve", "pki"]

FROM server-libraries AS server
COPY --from=project /project /opt/defend
USER 10001:10001
EXPOSE 8443
CMD ["server", "--config", "server.toml"]

FROM vehicle-libraries AS vehicle
COPY --from=project /project /opt/defend
USER 10001:10001
CMD ["vehicle", "--stay", "--config", "vehicle.toml"]

FROM cuda-libraries AS vehicle-cuda
COPY --from=project /project /opt/defend
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
CMD ["vehicle", "--stay", "--config", "vehicle.toml", "--device", "cuda"]

# Fills the volumes of compose.yaml. A new volume takes the owner of the folder that it covers.
FROM vehicle-libraries AS testbed-setup
RUN for party in pki server car-1 car-2 car-3 car-4 car-5 car-6; do \
        install -d -o defend -g defend -m 0700 "/testbed/$party"; \
    done
COPY --from=project /project /opt/defend
USER 10001:10001
ENTRYPOINT ["python", "/opt/defend/prepare.py"]
