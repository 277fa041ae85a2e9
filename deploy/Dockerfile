# Build from the project's root: docker build -f deploy/Dockerfile .
ARG NATS_IMAGE=nats:2.12.6-alpine
ARG OPA_IMAGE=openpolicyagent/opa:1.17.1-static
ARG PYTHON_IMAGE=python:3.13-slim-bookworm

# The official image has no data folder, and a new volume takes its owner from the image.
FROM ${NATS_IMAGE} AS nats
COPY deploy/nats.conf /etc/nats/nats-server.conf
RUN chmod 644 /etc/nats/nats-server.conf && mkdir /data && chown 10001:10001 /data
USER 10001:10001

FROM ${OPA_IMAGE} AS opa

FROM ${PYTHON_IMAGE} AS build
COPY . /source
RUN python3 -m venv /opt/holdshort \
 && /opt/holdshort/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

# One image for every service and command.
FROM ${PYTHON_IMAGE} AS holdshort
RUN useradd --uid 10001 --user-group --home-dir /var/lib/holdshort holdshort \
 && install -d -o holdshort -g holdshort \
    /var/lib/holdshort /var/lib/holdshort/bindings /var/lib/holdshort/bundles
COPY --from=opa /opa /usr/local/bin/opa
COPY --from=build /opt/holdshort /opt/holdshort
ENV PATH=/opt/holdshort/bin:$PATH
WORKDIR /var/lib/holdshort
USER 10001:10001
ENTRYPOINT ["holdshort"]
