package config

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sexton.dev/sexton/internal/object"
)

// CatalogEntry is a resource with its other names.
type CatalogEntry struct {
	Resource *object.Resource
	// Aliases are its singular and short names.
	Aliases []string
	// custom is true if a CRD defines it.
	custom bool
}

// Definition is what Sexton keeps of a CRD. Its Resource is in the storage
// version if that is served, which works even without a conversion webhook.
type Definition struct {
	CatalogEntry
	UID     types.UID
	Created time.Time
	Served  []string
	Texts   TextFields
	// Annotations has Sexton's own.
	Annotations map[string]string
	// Deleted is when the CRD's deletion began, and Gone is true once it has finished.
	Deleted time.Time
	Gone    bool
}

// Name is the CRD's name.
func (d *Definition) Name() string { return d.Resource.String() }

func (d *Definition) listed() CatalogEntry { return CatalogEntry{d.Resource, d.Aliases, true} }

// Catalog lists the cluster's resources in kubectl's order of preference.
type Catalog []CatalogEntry

func (c Catalog) isCustom(resource *object.Resource) bool {
	return slices.ContainsFunc(c, func(l CatalogEntry) bool { return l.custom && l.Resource == resource })
}

// Find resolves a lower-case name as kubectl does: a plural, singular, kind or
// short name, perhaps followed by a group, or by a version and a group.
func (c Catalog) Find(name string) (*object.Resource, bool) {
	name, qualifier, qualified := strings.Cut(name, ".")
	for _, listed := range c {
		r := listed.Resource
		inGroup := !qualified || qualifier == r.Group || qualifier == strings.TrimSuffix(r.Version+"."+r.Group, ".")
		if inGroup && (name == r.Plural || strings.EqualFold(name, r.Kind) || slices.Contains(listed.Aliases, name)) {
			return r, true
		}
	}
	return nil, false
}
