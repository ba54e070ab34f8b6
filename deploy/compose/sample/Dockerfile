# The sample app and producer. The context is the repository's root.
ARG GO_IMAGE=golang:1.26

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY deploy/compose/sample sample
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w" -o /out/ ./sample/...

FROM scratch
COPY --from=build /out /usr/bin
USER 65532:65532
