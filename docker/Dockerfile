# From the repository's root: docker build --file docker/Dockerfile --tag graph-exporter:0.2.0 .

FROM python:3.15-slim AS build
COPY . /src
# Every dependency has wheels for amd64 and arm64, so no compiler is needed. The venv has no pip.
RUN python -m venv --without-pip /opt/graph-exporter \
    && pip --python /opt/graph-exporter install --no-cache-dir --only-binary :all: "/src[s3]"

FROM python:3.15-slim
# Celery assumes that it runs as root if the process's group is not in /etc/group.
RUN groupadd --gid 10001 exporter && useradd --no-log-init --uid 10001 --gid 10001 exporter
# A new named volume takes this directory's owner, so that a file output can write to it.
RUN install --directory --owner exporter --group exporter /var/log/graph
COPY --from=build /opt/graph-exporter /opt/graph-exporter
ENV PATH=/opt/graph-exporter/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    GRAPH_ENV=production \
    GRAPH_METRICS_HOST=0.0.0.0 \
    GRAPH_METRICS_PORT=9808
USER 10001:10001
EXPOSE 9808
CMD ["graph-exporter", "run"]
