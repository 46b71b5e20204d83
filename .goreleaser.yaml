# The plugin's archives and its krew manifest. `make dist` runs this, and publishes nothing.
version: 2
project_name: kubectl-sexton
dist: bin/goreleaser

builds:
  - main: ./cmd/kubectl-sexton
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X sexton.dev/sexton/internal/version.stamp={{ .Version }}"]
    # make dist puts PLATFORMS here, since GoReleaser takes no template for it.
    targets: [go_first_class]

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files: [LICENSE]

krews:
  - name: sexton
    short_description: Explain, preview and finish deletions
    description: |
      Shows why a resource or a namespace is stuck in Terminating, and ends the
      deletion with a record of what may have leaked. It also operates the
      Sexton controller, but does not need it.
    url_template: "{{ .Env.DOWNLOAD_URL }}/{{ .ArtifactName }}"
    skip_upload: true

snapshot:
  version_template: "{{ .Env.VERSION }}"
checksum:
  disable: true
changelog:
  disable: true
