# The image for kuberay.yaml. In the project's root: docker build -f examples/Dockerfile .
# `sketchray.fit` sends bytecode, so this must be the minor version of Python that you use.
FROM python:3.11.13-slim
# KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /sketchray
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY dashboard dashboard
COPY sketchray sketchray
COPY trainers trainers
RUN pip install --no-cache-dir --constraint constraints.txt '.[cloud,gpu]'
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
