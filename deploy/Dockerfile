# From the root of the checkout: docker build -f deploy/Dockerfile -t outlast .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY README.md pyproject.toml uv.lock ./
COPY src src
ENV UV_PROJECT_ENVIRONMENT=/venv
RUN uv sync --locked --no-dev --no-editable --compile-bytecode --no-python-downloads

FROM python:3.11-slim-bookworm
# Shell commands get their programs from here: add what your agents need.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home outlast \
    && install -d -o outlast -g outlast /var/lib/outlast /var/lib/outlast-blobs
# Shell commands can read /usr and /opt, but not these two.
COPY --from=build /venv /venv
COPY deploy/app.py /app/
WORKDIR /app
ENV PATH=/venv/bin:$PATH OUTLAST_WORKDIR=/var/lib/outlast/work OUTLAST_LOG=json
USER 10001:10001
EXPOSE 9464
# tini reaps orphans, and passes signals to the worker alone, so commands in flight can finish.
ENTRYPOINT ["tini", "--"]
CMD ["outlast", "worker", "app.py", "--host", "0.0.0.0", "--port", "9464"]
