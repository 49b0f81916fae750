# A SageMaker training image of the seq2seq example. Build it from the repository's root:
#   docker build -f examples/sagemaker/Dockerfile -t seq2seq .

# CUDA 12, because CUDA 13 cannot compile for the V100s of p3.
ARG CUDA=12.8.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
      cmake ninja-build pkg-config libopenblas-dev libcli11-dev nlohmann-json3-dev libicu-dev libcsv-dev libgloo-dev
WORKDIR /accel
COPY . .
# ACCEL_NCCL=ON fails the build, rather than making an image that trains on the CPU. Gloo joins instances without
# GPUs. The architectures cover every GPU from the V100 on: code for 80 also runs on 86 and 89, and 90 keeps its PTX.
RUN cmake --preset release -G Ninja -DACCEL_NCCL=ON -DACCEL_GLOO=ON -DCMAKE_CUDA_ARCHITECTURES="70-real;75-real;80-real;90" \
 && cmake --build --preset release --target seq2seq

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
# Libfabric and NCCL's plugin for it, without which several p4d instances would talk over TCP.
# Before you raise this version: 1.48 takes this image for one of NGC's and leaves out dependencies, unless it is given
# --disable-build-ngc.
ARG EFA=1.43.2
RUN apt-get update && apt-get install -y --no-install-recommends curl libopenblas0 libicu74 libcsv3 libgloo0 \
 && curl -fsSL https://efa-installer.amazonaws.com/aws-efa-installer-${EFA}.tar.gz | tar -xz -C /tmp \
 && cd /tmp/aws-efa-installer && ./efa_installer.sh -y --skip-kmod --skip-limit-conf --no-verify \
 && rm -rf /tmp/aws-efa-installer /var/lib/apt/lists/*
ENV LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/amazon/ofi-nccl/lib:/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu:${LD_LIBRARY_PATH}
COPY --from=build /accel/build/examples/seq2seq /usr/local/bin/

# The list form makes the program the first process, so that it gets SageMaker's SIGTERM. SageMaker adds `train`.
ENTRYPOINT ["/usr/local/bin/seq2seq"]
