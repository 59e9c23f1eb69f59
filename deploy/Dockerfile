# `make image` builds static programs into a directory, which is the context.
FROM scratch
COPY . /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
