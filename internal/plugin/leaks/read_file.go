package leaks

import (
	"errors"
	"fmt"
	"io"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/kube"
)

// readRecordFile reads what kubectl sexton release --record wrote. Of several versions of a record, the last counts.
func readRecordFile(path string) (map[string]*v1alpha1.Cleanup, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--record: %w", err)
	}
	defer file.Close()

	records := map[string]*v1alpha1.Cleanup{}
	decoder := yaml.NewYAMLToJSONDecoder(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	for document := 1; ; document++ {
		whole := &unstructured.Unstructured{}
		err := decoder.Decode(&whole.Object)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil { // The parser's own words could quote a manifest.
			return nil, fmt.Errorf("--record %s: document %d is not the YAML of an object", path, document)
		}
		if whole.GroupVersionKind().GroupKind() == kube.Records.GroupKind() {
			cleanup, _ := kube.DecodeRecord(whole) // What can be read of a damaged record is still true.
			records[cleanup.Name] = cleanup
		}
	}
	if len(records) == 0 {
		return nil, fmt.Errorf("--record %s: the file has no record", path)
	}
	return records, nil
}
