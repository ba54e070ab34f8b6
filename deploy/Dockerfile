# From the repository's root: docker build --file deploy/Dockerfile --tag antidote .
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
# The tag leaves out gRPC's debugging page, whose templates make the linker keep every method.
RUN CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -ldflags "-s -w -X main.version=${VERSION}" -o /out/usr/bin/antidote ./cmd/antidote
# Only `antidote demo` writes to /tmp.
RUN mkdir -p /out/etc/ssl/certs && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ && mkdir -m 1777 /out/tmp

FROM scratch
COPY --from=build /out /
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
HEALTHCHECK --interval=10s --timeout=10s CMD ["antidote", "health"]
ENTRYPOINT ["antidote"]
CMD ["run"]
