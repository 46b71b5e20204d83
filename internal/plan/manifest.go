package plan

import (
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/redact"
)

// maxManifest is the most that a record holds of an owner, in bytes.
const maxManifest = 128 << 10

// SetManifest puts an owner's manifest into its record, without bookkeeping or
// secrets. A large one loses its longest values first, because the
// IDs that a record is for are short. It changes owner.
func SetManifest(record *v1alpha1.Cleanup, owner *unstructured.Unstructured, secret ...redact.Path) error {
	const mostFields, longestPath = 100, 256
	fields := redact.Manifest(owner, secret).Fields
	record.Spec.Redacted = nil
	for _, field := range fields[:min(len(fields), mostFields)] {
		record.Spec.Redacted = append(record.Spec.Redacted, fmt.Sprintf("%.*s", longestPath, field))
	}

	var content any = owner.Object
	for limit := 16 * maxManifest; ; limit /= 4 {
		cutter := cutter{limit: limit}
		raw, err := json.Marshal(cutter.cut(content))
		if err != nil {
			return fmt.Errorf("encoding the manifest: %w", err)
		}
		if len(raw) <= maxManifest || limit == 0 {
			record.Spec.Manifest, record.Spec.ManifestShortened = &runtime.RawExtension{Raw: raw}, cutter.shortened
			return nil
		}
	}
}

// cutter shortens strings to limit bytes, and lists and maps in proportion.
type cutter struct {
	limit     int
	shortened bool
}

// cut works on decoded JSON, which has no more precise type.
func (c *cutter) cut(value any) any {
	switch value := value.(type) {
	case string:
		if most := max(c.limit, 256); len(value) > most {
			c.shortened = true
			return strings.ToValidUTF8(value[:most], "") + "..."
		}
	case []any:
		items := make([]any, min(len(value), c.limit/2))
		c.shortened = c.shortened || len(items) < len(value)
		for i := range items {
			items[i] = c.cut(value[i])
		}
		return items
	case map[string]any:
		fields := map[string]any{}
		// A map is cut whole, so that the few fields of status and metadata outlast a large one in spec.
		if len(value) > c.limit*4 {
			c.shortened = true
			return fields
		}
		for key, field := range value {
			fields[key] = c.cut(field)
		}
		return fields
	}
	return value
}
