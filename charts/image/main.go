// Command image makes Sexton's container image without a container engine.
// The image holds one static program, and nothing else.
//
//	image save NAME ARCHIVE PROGRAM   writes an archive for `docker load`, `kind load` or `ctr images import`
//	image push NAME PROGRAM...        pushes one image for all these platforms, and prints Helm's values for it
package main

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"sexton.dev/sexton/internal/version"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	if len(args) < 3 {
		return errUsage
	}
	tag, err := name.NewTag(args[1], name.WithDefaultTag(version.String()))
	if err != nil {
		return fmt.Errorf("IMAGE must be REPOSITORY or REPOSITORY:TAG: %w", err)
	}
	switch {
	case args[0] == "save" && len(args) == 4:
		return save(tag, args[2], args[3])
	case args[0] == "push":
		return push(tag, args[2:], out)
	}
	return errUsage
}

var errUsage = errors.New("the commands are: save NAME ARCHIVE PROGRAM, and: push NAME PROGRAM [PROGRAM]")

func save(tag name.Tag, archive, program string) error {
	image, _, err := imageOf(program)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(archive, tag, image)
}

// push prints the digest too. Nodes do not pull a tag again, so without it a second push would change no pod.
func push(tag name.Tag, programs []string, out io.Writer) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, program := range programs {
		image, platform, err := imageOf(program)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "image:\n  repository: %q\n  tag: %q\n  digest: %q\n",
		tag.Context().Name(), tag.TagStr(), digest)
	return err
}

// imageOf makes an image for the platform that the program was built for.
func imageOf(program string) (v1.Image, v1.Platform, error) {
	platform, err := platformOf(program)
	if err != nil {
		return nil, platform, err
	}
	layer, err := layerOf(program)
	if err != nil {
		return nil, platform, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		RootFS:       v1.RootFS{Type: "layers"},
		// The user is a number, so that the kubelet can tell that it is not root.
		Config: v1.Config{Entrypoint: []string{"/sexton"}, User: "65532:65532"},
	})
	if err != nil {
		return nil, platform, err
	}
	image, err := mutate.AppendLayers(base, layer)
	return image, platform, err
}

func platformOf(program string) (v1.Platform, error) {
	info, err := buildinfo.ReadFile(program)
	if err != nil {
		return v1.Platform{}, err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	return v1.Platform{OS: settings["GOOS"], Architecture: settings["GOARCH"]}, nil
}

// layerOf stores no time, so the same program gives the same digest.
func layerOf(program string) (v1.Layer, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	if err := files.WriteHeader(&tar.Header{Name: "sexton", Mode: 0o555, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	if _, err := files.Write(content); err != nil {
		return nil, err
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(layer.Bytes())), nil
	})
}
