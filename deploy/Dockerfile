# From the root of the checkout: docker build -f deploy/Dockerfile -t outlast .
FROM python:3.11-slim-trixie AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY README.md pyproject.toml uv.lock ./
COPY src src
ENV UV_PROJECT_ENVIRONMENT=/venv
RUN uv sync --locked --extra e2b --no-dev --no-editable --compile-bytecode --no-python-downloads

FROM python:3.11-slim-trixie
# bubblewrap and runsc (gVisor) are the sandboxes. Debian 12's own runsc is too old.
# skopeo, umoci, bzip2 and xz-utils unpack a run's image.
# A run with no image gets its programs from here: add what your agents need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap bzip2 git runsc skopeo tini umoci xz-utils \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home outlast \
    && install -d -o outlast -g outlast /var/lib/outlast /var/lib/outlast-blobs
# Shell commands can read /usr and /opt, but not /venv or /app.
COPY --from=build /venv /venv
COPY deploy/app.py /app/
WORKDIR /app
ENV PATH=/venv/bin:$PATH OUTLAST_WORKDIR=/var/lib/outlast/work OUTLAST_LOG=json
USER 10001:10001
# The worker's probes and metrics, and `outlast serve`.
EXPOSE 9464 7878
# tini reaps orphans, and passes signals to the worker alone, so commands in flight can finish.
ENTRYPOINT ["tini", "--"]
CMD ["outlast", "worker", "app.py", "--host", "0.0.0.0", "--port", "9464"]
