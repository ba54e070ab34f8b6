# Run by `make dist`, which sets VERSION. It publishes nothing.
version: 2
project_name: antidote

snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - main: ./cmd/antidote
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    tags: [grpcnotrace] # see deploy/Dockerfile
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - files: [README*, LICENSE*, docs]

nfpms:
  - formats: [deb]
    description: Keeps poison messages from blocking, looping or crashing a RabbitMQ or NATS consumer
    maintainer: antidote
    section: net
    dependencies: [adduser, ca-certificates]
    contents:
      - {src: deploy/debian/antidote.service, dst: /lib/systemd/system/antidote.service, file_info: {mode: 0644}}
      - {src: deploy/debian/antidote.yaml, dst: /etc/antidote/antidote.yaml, type: config|noreplace, file_info: {mode: 0644}}
      - {src: docs, dst: /usr/share/doc/antidote, type: tree}
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm

checksum:
  name_template: checksums.txt

release:
  disable: true
