# One image for the scheduler, the workers and the jobs. From the repository's root:
#   docker build -f deploy/Dockerfile -t distclass:0.2.0 .
FROM python:3.11.7-slim-bookworm

# LightGBM's wheel links to the system's OpenMP library.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE deploy/constraints.txt /tmp/source/
COPY distclass /tmp/source/distclass
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[delta,dicom,excel,network,s3]" \
    && rm -r /tmp/source

COPY deploy/compile.py deploy/health.py deploy/make-keys.sh /srv/deploy/

# Kernels are compiled now, for any processor with AVX2. CPU takes LLVM's names, such as znver4 or neoverse-n1.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES=""
RUN python /srv/deploy/compile.py

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp distclass \
    && install -d -o 10001 -g 10001 /srv/data /srv/keys

# The installation is not writable, so its compiled kernels are copied here.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /srv/data
CMD ["distclass", "--help"]
