package policy

// OrdersTeardown reports whether a deleted namespace should wait for the kind's owners.
func (p *Policy) OrdersTeardown() bool { return p.OrderTeardown && p.Resource.Namespaced && !p.Gone }

// Teardowns lists the namespaces that are being deleted, and are opted in or still show a hold.
func (s *Set) Teardowns() []string {
	var names []string
	for name, namespace := range s.namespaces {
		if !namespace.Gone && !namespace.Deleted.IsZero() && (namespace.Mode > Off || namespace.Teardown != "") {
			names = append(names, name)
		}
	}
	return names
}
