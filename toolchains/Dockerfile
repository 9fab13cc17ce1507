# An image for `image=NAME`, holding one pip-installable SDK release, on any base that has Python 3 and pip:
#
#   docker build -t ort:1.20.1 --build-arg BASE=python:3.11-slim --build-arg SDK=onnxruntime==1.20.1 toolchains
#
# With no network, or for a vendor's own wheel, build a folder of wheels: docker build -f Dockerfile ... FOLDER.
ARG BASE=python:3.11-slim
FROM ${BASE}

# The SDK's packages, separated by spaces. Their dependencies are left out: OpenVINO's would bring in telemetry.
ARG SDK=onnxruntime
# What the SDK does need. Releases built against numpy 1 want "numpy<2".
ARG NEEDS="numpy packaging"

ENV ORT_DISABLE_TELEMETRY=1
COPY . /wheels
RUN export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
    && if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels; fi \
    && python3 -m pip install ${NEEDS} \
    && python3 -m pip install --no-deps ${SDK} \
    && rm -r /wheels
