# Any image whose `python` is 3.11 or newer, with venv, and that has useradd.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source

# The dependencies have a layer of their own, which a change to the code leaves cached.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/woodlot \
    && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*p['dependencies'], *p['optional-dependencies']['dask'], sep='\n')" > requirements.txt \
    && /opt/woodlot/bin/pip install --constraint constraints.txt --requirement requirements.txt

COPY . .
RUN /opt/woodlot/bin/pip install --no-deps .


FROM ${BASE_IMAGE}
# Numba reads only a cache that it can also write, so that folder belongs to the service's user.
ENV PATH=/opt/woodlot/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/woodlot \
    MPLCONFIGDIR=/var/cache/woodlot/matplotlib \
    WOODLOT_DATA_DIR=/data
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin woodlot \
    && install --directory --owner woodlot --group woodlot /data /var/cache/woodlot
COPY --from=build /opt/woodlot /opt/woodlot
USER 10001:10001
WORKDIR /data

# Kernels are compiled for this processor. On another kind, a container compiles them as it starts.
RUN woodlot compile

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/ready'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["woodlot", "serve", "--host", "0.0.0.0"]
