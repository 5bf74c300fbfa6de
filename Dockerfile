FROM python:3.14-slim

# Generated code is compiled when a job runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=nvrtc,onnx
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]"

RUN useradd --create-home --uid 10001 tilewright \
    && install --directory --owner tilewright --mode 700 /data
USER 10001
ENV TILEWRIGHT_HOME=/data
WORKDIR /data
ENTRYPOINT ["tilewright"]
CMD ["serve", "--host", "0.0.0.0"]
