FROM python:3.14-slim AS build
# src/daypart has relative links to batch, schemas and stream, which COPY keeps.
COPY . /src
RUN python -m venv /opt/daypart \
    && /opt/daypart/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM python:3.14-slim
# implicit links OpenMP's runtime, which its wheel does not bundle and the base image lacks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/daypart /opt/daypart
RUN useradd --uid 10001 --create-home daypart
USER 10001
WORKDIR /home/daypart
ENV PATH=/opt/daypart/bin:$PATH \
    NUMBA_CACHE_DIR=/home/daypart/kernels \
    DAYPART_HTTP=0.0.0.0:6066

# The demo runs the worker's agents, which leaves their compiled kernels in the image.
RUN daypart demo > /dev/null
# The demo may not load implicit, so fail the build here if it lacks a shared library.
RUN python -c "import implicit.als, implicit.bpr"

EXPOSE 6066
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/healthz')"]
ENTRYPOINT ["daypart"]
CMD ["worker"]
