package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/api/v1alpha1"
)

// SystemNamespace is Sexton's own.
const SystemNamespace = "sexton-system"

// probeNamespace is always in enforce mode, and sees only dry runs.
const probeNamespace = "harness-probe"

// install does what the chart would, for a Sexton outside the cluster. It returns Sexton's credentials.
func install(e *Env) *rest.Config {
	e.t.Helper()
	e.Create(Namespace(SystemNamespace))
	e.Namespace(probeNamespace)
	e.CreateFrom("config/crd/bases/*.yaml")

	account := e.Account(SystemNamespace, "sexton")
	for _, role := range append(e.CreateFrom("config/rbac/role.yaml"), e.CreateFrom("config/rbac/granted.yaml")...) {
		account.bind(role)
	}
	// The one right that does not ship: in a cluster, Helm creates the configurations.
	account.Grant("", Rights("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "create"),
		Rights("admissionregistration.k8s.io", "validatingwebhookconfigurations", "create"))
	e.awaitServed(v1alpha1.GroupVersion.WithKind("Cleanup"))
	credentials := account.credentials()
	confine(e, credentials)
	return credentials
}

// AddExtraResource does what the chart's rbac.extraResources does, which extra-dependents needs for a built-in
// resource outside the defaults. On a shared plane, names must limit the writes to the test's own objects.
func (e *Env) AddExtraResource(group, resource string, names ...string) {
	e.t.Helper()
	writes := Rights(group, resource, "patch", "delete")
	writes.ResourceNames = names
	sexton := &Account{Client: e.Client, Namespace: SystemNamespace, Name: "sexton", env: e}
	sexton.Grant("", writes, Rights(group, resource, "get", "list", "watch"))
}

// confine installs the admission policy that ships, and waits until it refuses something.
func confine(e *Env, credentials *rest.Config) {
	e.t.Helper()
	e.CreateFrom("config/rbac/confinement.yaml")
	sexton := newClient(e.t, credentials, e.mapper, v1alpha1.FieldManager)
	e.Eventually("Sexton's account is confined", func() bool {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"example.com/unconfined": %q}}}`, rand.String(8))
		err := sexton.API.Patch(e.t.Context(), Namespace(probeNamespace), client.RawPatch(types.MergePatchType, patch))
		return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'sexton'")
	})
}

// credentials hold a real token, so that a program has the account's rights and no others.
func (a *Account) credentials() *rest.Config {
	a.t.Helper()
	const week = 7 * 24 * 60 * 60
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(week))},
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: a.Namespace, Name: a.Name}}
	must(a.t, a.env.API.SubResource("token").Create(a.t.Context(), account, request), "requesting a token")
	config := rest.CopyConfig(a.env.Plane.Config)
	config.BearerToken = request.Status.Token
	return config
}

// CreateFrom creates the objects in the YAML files that match a pattern,
// relative to the repository's root.
func (c *Client) CreateFrom(pattern string) []*Object {
	c.t.Helper()
	paths, err := filepath.Glob(filepath.Join(Root(c.t), pattern))
	must(c.t, err, "finding "+pattern)
	if len(paths) == 0 {
		c.t.Fatalf("no file matches %s", pattern)
	}
	var created []*Object
	for _, path := range paths {
		text, err := os.ReadFile(path)
		must(c.t, err, "reading "+path)
		objects, err := ParseObjects(bytes.NewReader(text))
		must(c.t, err, "parsing "+path)
		for _, object := range objects {
			created = append(created, c.Create(object))
		}
	}
	return created
}

// ParseObjects reads a stream of YAML documents.
func ParseObjects(stream io.Reader) ([]*Object, error) {
	var objects []*Object
	for decoder := yaml.NewYAMLToJSONDecoder(stream); ; {
		object := &Object{}
		switch err := decoder.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case len(object.Object) > 0:
			objects = append(objects, object)
		}
	}
}
