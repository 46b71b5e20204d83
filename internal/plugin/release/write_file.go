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

// A recordFile keeps records and their Secrets as YAML documents, after whatever the file already holds.
// Each version of a record is on disk before Store returns, and Close drops all but the last.
type recordFile struct {
	mu      sync.Mutex
	file    *os.File
	before  []byte
	latest  map[string]*v1alpha1.Cleanup
	secrets map[string]*corev1.Secret
}

// openRecordFile opens or creates a file, for its owner's eyes only: a manifest may hold credentials.
func openRecordFile(path string) (*recordFile, error) {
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
	f := &recordFile{
		file:    file,
		before:  before,
		latest:  map[string]*v1alpha1.Cleanup{},
		secrets: map[string]*corev1.Secret{},
	}
	if len(before) > 0 && before[len(before)-1] != '\n' {
		f.before = append(f.before, '\n')
		if _, err := file.WriteString("\n"); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return f, nil
}

// Store appends a record. A record whose owner was not read keeps the spec that it had.
func (f *recordFile) Store(_ context.Context, cleanup, _ *v1alpha1.Cleanup) (*v1alpha1.Cleanup, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	cleanup = cleanup.DeepCopy()
	if earlier := f.latest[cleanup.Name]; earlier != nil && !cleanup.Spec.OwnerRead {
		cleanup.Spec = earlier.Spec
	}
	if err := appendDocuments(f.file, nil, cleanup); err != nil {
		return nil, err
	}
	f.latest[cleanup.Name] = cleanup
	return cleanup, nil
}

// StoreManifest appends the Secret of a record.
func (f *recordFile) StoreManifest(_ context.Context, secret *corev1.Secret) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := appendDocuments(f.file, nil, secret); err != nil {
		return err
	}
	f.secrets[secret.Name] = secret
	return nil
}

func appendDocuments(file *os.File, text []byte, objects ...runtime.Object) error {
	for _, obj := range objects {
		document, err := yaml.Marshal(obj)
		if err != nil {
			return err
		}
		text = append(text, "---\n"...)
		text = append(text, document...)
	}
	if _, err := file.Write(text); err != nil {
		return err
	}
	return file.Sync()
}

// Close replaces the file in one step, so that a failure leaves every version in it.
func (f *recordFile) Close() error {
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
	if err := errors.Join(appendDocuments(compact, f.before, objects...), compact.Close()); err != nil {
		return errors.Join(err, os.Remove(compact.Name()))
	}
	return os.Rename(compact.Name(), path)
}
