package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/test/harness"
)

// A write is a release or a deletion that the API server accepted from Sexton.
type write struct {
	// finalizer is empty for a deletion.
	finalizer string
	// at is when the request came.
	at time.Time
	// recorded is true if a stored record announced the release before it went out.
	recorded bool
	// missing names what the clean-up needed, and had gone before the release.
	missing []string
}

// ledger knows what Sexton itself did, which the end state cannot tell from Kubernetes' work.
type ledger struct {
	t   *testing.T
	api client.Client
	raw rest.Interface
	// missingFor, unless nil, is asked just before each release.
	missingFor func(context.Context, client.Client, *harness.Object) ([]string, error)

	mu     sync.Mutex
	writes map[types.UID][]write
	// records has the names of those that Sexton tried to create, by their owner's namespace.
	records map[string][]string
}

func newLedger(t *testing.T, env *harness.Env) *ledger {
	t.Helper()
	admin, err := discovery.NewDiscoveryClientForConfig(env.Config)
	if err != nil {
		t.Fatalf("making the ledger's client: %v", err)
	}
	return &ledger{
		t:       t,
		api:     env.API,
		raw:     admin.RESTClient(),
		writes:  map[types.UID][]write{},
		records: map[string][]string{},
	}
}

func (l *ledger) writesTo(uid types.UID) []write {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.writes[uid])
}

func (l *ledger) releasesOf(uid types.UID) []write {
	return slices.DeleteFunc(l.writesTo(uid), func(done write) bool { return done.finalizer == "" })
}

// audit works out what a call would do, sends it, and notes that if it went through.
func (l *ledger) audit(c call, send forward) (*http.Response, error) {
	if c.Method == http.MethodPost && strings.HasSuffix(c.URL.Path, "/cleanups") {
		l.noteRecord(c)
	}
	updates := c.Method == http.MethodPatch || c.Method == http.MethodPut
	writesFinalizers := updates && bytes.Contains(c.body, []byte(`finalizers`))
	mayBeUsers := strings.Contains(c.URL.Path, "/namespaces/") || strings.Contains(c.URL.Path, "/priorityclasses/")
	if !mayBeUsers || strings.Contains(c.URL.Path, "/leases/") || c.Method != http.MethodDelete && !writesFinalizers {
		return send()
	}
	var options metav1.DeleteOptions
	if c.Method == http.MethodDelete && json.Unmarshal(c.body, &options) == nil && len(options.DryRun) > 0 {
		return send()
	}
	uid, writes, err := l.predictWrites(c)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	response, err := send()
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writes[uid] = append(l.writes[uid], writes...)
	}
	return response, err
}

func (l *ledger) noteRecord(c call) {
	var record v1alpha1.Cleanup
	if err := json.Unmarshal(c.body, &record); err != nil {
		l.t.Errorf("the ledger cannot read a record: %v", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records[record.Spec.Owner.Namespace] = append(l.records[record.Spec.Owner.Namespace], record.Name)
}

func (l *ledger) predictWrites(c call) (types.UID, []write, error) {
	now := time.Now()
	ctx := context.WithoutCancel(c.Context())
	stored, err := l.raw.Get().AbsPath(c.URL.Path).Do(ctx).Raw()
	if err != nil {
		return "", nil, err
	}
	var before metav1.PartialObjectMetadata
	if err := json.Unmarshal(stored, &before); err != nil {
		return "", nil, err
	}
	if c.Method == http.MethodDelete {
		return before.UID, []write{{at: now}}, nil
	}
	remaining, err := finalizersAfter(c, stored)
	if err != nil {
		l.t.Errorf("the ledger cannot read %s %s: %v", c.Method, c.URL.Path, err)
		return "", nil, err
	}
	var writes []write
	for _, name := range before.Finalizers {
		if name != v1alpha1.Finalizer && name != v1alpha1.NeededFinalizer && !slices.Contains(remaining, name) {
			release := write{finalizer: name, at: now}
			release.recorded, err = l.announced(ctx, &before, name)
			if err != nil {
				return "", nil, err
			}
			release.missing, err = l.missing(ctx, stored)
			if err != nil {
				return "", nil, err
			}
			writes = append(writes, release)
		}
	}
	return before.UID, writes, nil
}

func (l *ledger) missing(ctx context.Context, stored []byte) ([]string, error) {
	if l.missingFor == nil {
		return nil, nil
	}
	var owner harness.Object
	if err := owner.UnmarshalJSON(stored); err != nil {
		return nil, err
	}
	return l.missingFor(ctx, l.api, &owner)
}

func finalizersAfter(c call, stored []byte) ([]string, error) {
	if format := c.Header.Get("Content-Type"); format != string(types.MergePatchType) {
		return nil, fmt.Errorf("it is %s, not a merge patch", format)
	}
	patched, err := jsonpatch.MergePatch(stored, c.body)
	if err != nil {
		return nil, err
	}
	var after metav1.PartialObjectMetadata
	err = json.Unmarshal(patched, &after)
	return after.Finalizers, err
}

// announced asks the API server whether it has a record of a release.
func (l *ledger) announced(ctx context.Context, object *metav1.PartialObjectMetadata, finalizer string) (bool, error) {
	l.mu.Lock()
	names := slices.Clone(l.records[object.Namespace])
	l.mu.Unlock()
	for _, name := range slices.Backward(names) {
		var record v1alpha1.Cleanup
		if err := l.api.Get(ctx, client.ObjectKey{Name: name}, &record); client.IgnoreNotFound(err) != nil {
			return false, err
		}
		onOwner := record.Spec.Owner.UID == object.UID && record.Spec.ManifestSecret != nil &&
			harness.FinalizerIn(&record, finalizer).State == v1alpha1.FinalizerReleasing
		onDependent := slices.ContainsFunc(record.Status.Dependents, func(d v1alpha1.DependentStatus) bool {
			return d.UID == object.UID && slices.Contains(d.ReleasedFinalizers, finalizer)
		})
		if onOwner || onDependent {
			return true, nil
		}
	}
	return false, nil
}
