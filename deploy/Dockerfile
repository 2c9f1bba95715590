# One image for coordinators and sites. From the repository's root:
#   docker build -f deploy/Dockerfile -t gnnmed .
FROM python:3.11-slim-bookworm AS build
ARG EXTRAS=fmri,signals,imaging
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN python -m venv /opt/gnnmed \
 && /opt/gnnmed/bin/pip install --no-cache-dir --constraint constraints.txt \
    --index-url "$TORCH_INDEX" --no-deps torch
COPY pyproject.toml README.md LICENSE ./
COPY gnnmed gnnmed
COPY client client
COPY server server
COPY sim sim
# hadolint ignore=DL3013
RUN /opt/gnnmed/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home gnnmed \
 && install -d -o gnnmed -g gnnmed -m 700 /var/lib/gnnmed /var/lib/gnnmed-anchors /exchange
COPY --from=build /opt/gnnmed /opt/gnnmed
ENV PATH=/opt/gnnmed/bin:$PATH \
    GNNMED_SITE=/var/lib/gnnmed/site \
    GNNMED_SERVER=/var/lib/gnnmed/server \
    XDG_STATE_HOME=/var/lib/gnnmed-anchors \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /exchange
ENTRYPOINT ["gnnmed"]
CMD ["--help"]
