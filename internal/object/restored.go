package object

import (
	"strings"

	"sexton.dev/sexton/api/v1alpha1"
)

// RecordStem begins the name of the record of any owner with this kind and name.
func (m *Meta) RecordStem() string {
	const most = 48
	name := strings.ReplaceAll(strings.ToLower(m.Resource.Kind)+"-"+m.Name, ".", "-")
	return strings.TrimRight(name[:min(len(name), most)], "-") + "-"
}

// RestoredFrom names the record from which the object was made again, or is empty.
// Another owner's record does not count, because operators copy annotations to their children.
func (m *Meta) RestoredFrom() string {
	record := m.Annotations[v1alpha1.RestoredFromKey]
	if record == "" || record[:strings.LastIndex(record, "-")+1] != m.RecordStem() {
		return ""
	}
	return record
}
