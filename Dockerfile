# Any Debian-like base with Python 3.11 or later and its venv module will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/demur \
    && /opt/demur/bin/pip install --no-cache-dir -c constraints.txt '.[dicom,grpc,postgres,text]'

# CUDA and cuDNN come as wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM build AS build-gpu
RUN /opt/demur/bin/pip install --no-cache-dir -c constraints.txt '.[cuda,dicom,grpc,postgres,text]'

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home demur \
    && install -d /models \
    && install -d -o demur -g demur /journal /key
ENV PATH=/opt/demur/bin:/usr/local/bin:/usr/bin:/bin \
    ORT_DISABLE_TELEMETRY=1 \
    DEMUR_HOST=0.0.0.0 \
    DEMUR_PORT=8000 \
    DEMUR_MODELS=/models
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import os, sys, http.client as h; c = h.HTTPConnection('127.0.0.1', os.environ['DEMUR_PORT']); c.request('GET', '/health/ready'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["demur"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=build-gpu /opt/demur /opt/demur
# Named, so that a container with no GPU stops instead of serving slowly.
ENV DEMUR_PROVIDER=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and doesn't tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=build /opt/demur /opt/demur
ENV DEMUR_PROVIDER=cpu
