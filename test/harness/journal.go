package harness

import (
	"bytes"
	"context"
	"regexp"
	"strings"
	"sync"

	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/controlplane"
)

// scopeMark finds the unique part that a scope gives to names. Kubernetes' random names have no 0 or 1.
var scopeMark = regexp.MustCompile(`t[01]\d{3}`)

// A journal knows the latest write to each resource, whoever made it: the test,
// kubectl, the garbage collector or Sexton.
type journal struct {
	mu       sync.Mutex
	restores int
	read     int64
	// latest has a revision for each scope and watch. The scope "" is everybody's.
	latest map[string]versions
}

// versions has a resourceVersion for each value of the label `resource` in sexton_watch_resource_version.
type versions map[string]int64

// newJournal leaves out the writes up to a revision.
func newJournal(revision int64) *journal {
	return &journal{read: revision, latest: map[string]versions{}}
}

// of brings the journal up to the present, and returns what bears on a scope.
func (j *journal) of(ctx context.Context, plane *controlplane.ControlPlane, scope string) (versions, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.restores != plane.Restores() {
		j.restores = plane.Restores()
		j.read = 0
		clear(j.latest)
	}
	changes, err := plane.ChangesSince(ctx, j.read)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		j.note(change)
	}

	result := versions{}
	for mark, written := range j.latest {
		for watch, revision := range written {
			if concerns(mark, scope) {
				result[watch] = max(result[watch], revision)
			}
		}
	}
	return result, nil
}

func (j *journal) note(change controlplane.Change) {
	j.read = change.Revision
	if neverSettles(change.Key) {
		return
	}
	mark := scopeMark.FindString(change.Key)
	if mark == "" {
		mark = string(scopeMark.Find(change.Stored))
	}
	if j.latest[mark] == nil {
		j.latest[mark] = versions{}
	}
	resource := resourceOf(change.Key)
	j.latest[mark][resource] = change.Revision
	if resource == "leases" && bytes.Contains(change.Stored, []byte(v1alpha1.WitnessKey)) {
		j.latest[mark]["witnesses"] = change.Revision
	}
	if resource == "leases" && bytes.Contains(change.Stored, []byte(v1alpha1.RememberedKey)) {
		j.latest[mark]["operators"] = change.Revision
	}
}

// neverSettles tells whether an etcd key is written all the time, whatever one test does.
// Such a write calls for no work, and a test that waited for the last one would never catch up.
func neverSettles(key string) bool {
	switch {
	case strings.HasPrefix(key, "secrets/"+SystemNamespace+"/"):
		return true // The manifests of every test's releases show no scope.
	case key == "clusterroles/sexton-granted":
		return true // Every opt-in rewrites this role, which lists all scopes.
	case strings.HasPrefix(key, "leases/kube-system/apiserver-"), key == "leases/"+SystemNamespace+"/sexton":
		return true // The API server and Sexton's leader renew these every few seconds.
	}
	return false
}

// concerns tells whether a thing with that mark, or with none, is a scope's business.
func concerns(mark, scope string) bool {
	return mark == "" || scope == "" || mark == scope
}

// resourceOf gives PLURAL.GROUP for an etcd key, or only PLURAL where the key has no group, as
// those of built-in kinds do not.
func resourceOf(key string) string {
	first, rest, _ := strings.Cut(key, "/")
	second, _, _ := strings.Cut(rest, "/")
	switch {
	case strings.Contains(first, "."):
		return second + "." + first
	case first == "services" && second == "endpoints":
		return "endpoints"
	case first == "ingress":
		return "ingresses"
	}
	return first
}

// at looks up a watch by the name that Sexton gives it.
func (v versions) at(watch string) int64 {
	if revision, found := v[watch]; found {
		return revision
	}
	if plural, group, _ := strings.Cut(watch, "."); clientgoscheme.Scheme.IsGroupRegistered(group) {
		return v[plural]
	}
	return 0
}
