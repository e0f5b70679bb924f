# The service needs no extra; a runner needs its device's: --build-arg EXTRAS=sycl (or cuda12, cuda13).
FROM python:3.12-slim AS build
ARG EXTRAS=postgres
RUN pip install --no-cache-dir uv
COPY . /source
RUN uv venv /opt/tilewright \
    && uv pip install --no-cache --compile-bytecode --python /opt/tilewright \
        --constraints /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/tilewright /opt/tilewright
RUN useradd --create-home --uid 1000 tilewright && install -d -o tilewright /data
USER tilewright
ENV PATH=/opt/tilewright/bin:$PATH TILEWRIGHT_HOME=/data
EXPOSE 8420
ENTRYPOINT ["tilewright"]
CMD ["serve", "--host", "0.0.0.0"]
