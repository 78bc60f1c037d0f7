# make package && docker build --file deploy/Dockerfile --tag estafet build/dist
FROM debian:13-slim

RUN --mount=target=/dist mkdir /opt/estafet \
    && tar -xzf /dist/estafet-*-linux-"$(uname -m)".tar.gz -C /opt/estafet --strip-components 1 \
    && useradd --create-home --uid 1000 estafet \
    && install -d -o estafet /models

USER estafet
ENV PATH=/opt/estafet/bin:$PATH HF_HOME=/models
VOLUME /models
EXPOSE 8000
ENTRYPOINT ["estafet"]
CMD ["--help"]
