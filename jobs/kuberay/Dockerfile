# One image for the head and all workers. From the checkout's root:
#     docker build --file jobs/kuberay/Dockerfile --tag REGISTRY/tabray:0.1.0 .
# torch brings its own CUDA libraries, so a GPU node needs only NVIDIA's driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and LightGBM links to OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/tabray
RUN pip install --no-cache-dir --constraint /opt/tabray/constraints.txt \
    "/opt/tabray[aws,dashboard,delta,lightgbm,mlflow,onnx,pretrained,serve]"

# Ray would lower its workers' priority, and end an idle one after a second, though the next takes
# several to import torch.
ENV PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0 \
    RAY_idle_worker_killing_time_threshold_ms=60000

# Google's Kubernetes mounts the driver here, where only NVIDIA's own images look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
