package release

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"sexton.dev/sexton/api/v1alpha1"
)

// File keeps records and their Secrets as YAML documents, after whatever the file already holds.
// Each version of a record is on disk before Store returns, and Close drops all but the last.
type File struct {
	mu      sync.Mutex
	file    *os.File
	before  []byte
	latest  map[string]*v1alpha1.Cleanup
	secrets map[string]*corev1.Secret
}

// OpenFile opens or creates a file, for its owner's eyes only: a manifest may hold credentials.
func OpenFile(path string) (*File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, so it would not keep the record", path)
	}
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	// A file that was already there has its own mode.
	if err := file.Chmod(0o600); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f := &File{file: file, before: before, latest: map[string]*v1alpha1.Cleanup{}, secrets: map[string]*corev1.Secret{}}
	if len(before) > 0 && before[len(before)-1] != '\n' {
		f.before = append(f.before, '\n')
		if _, err := file.WriteString("\n"); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return f, nil
}

// Store appends a record. One whose owner was not read keeps the spec that it had.
func (f *File) Store(_ context.Context, record, _ *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record = record.DeepCopy()
	if earlier := f.latest[record.Name]; earlier != nil && !record.Spec.OwnerRead {
		record.Spec = earlier.Spec
	}
	if err := write(f.file, nil, record); err != nil {
		return nil, err
	}
	f.latest[record.Name] = record
	return record, nil
}

// StoreManifest appends the Secret of a record.
func (f *File) StoreManifest(_ context.Context, secret *corev1.Secret) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := write(f.file, nil, secret); err != nil {
		return err
	}
	f.secrets[secret.Name] = secret
	return nil
}

func write(file *os.File, text []byte, objects ...runtime.Object) error {
	for _, object := range objects {
		document, err := yaml.Marshal(object)
		if err != nil {
			return err
		}
		text = append(append(text, "---\n"...), document...)
	}
	if _, err := file.Write(text); err != nil {
		return err
	}
	return file.Sync()
}

// Close replaces the file in one step, so that a failure leaves every version in it.
func (f *File) Close() error {
	if err := f.file.Close(); err != nil || len(f.latest) == 0 {
		return err
	}
	path, err := filepath.EvalSymlinks(f.file.Name())
	if err != nil {
		return err
	}
	compact, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	var objects []runtime.Object
	for _, name := range slices.Sorted(maps.Keys(f.latest)) {
		objects = append(objects, f.latest[name])
		if secret := f.secrets[name]; secret != nil {
			objects = append(objects, secret)
		}
	}
	if err := errors.Join(write(compact, f.before, objects...), compact.Close()); err != nil {
		return errors.Join(err, os.Remove(compact.Name()))
	}
	return os.Rename(compact.Name(), path)
}
