package compat

import (
	"cmp"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sexton.dev/sexton/test/harness"
)

const (
	operatorsNamespace = "operators"
	// elsewhere is a namespace that is not opted in, and belongs to no cell.
	elsewhere = "elsewhere"
)

// An operator is a habit that is installed in the cluster.
type operator struct {
	habit
	t     *testing.T
	env   *harness.Env
	cloud *cloud
	// kinds has the owners' kind, and then the child kind if there is one.
	kinds []*harness.Kind

	install *harness.Operator
	// controller is nil while the operator does not run.
	controller *controller

	// A working webhook allows everything, so only a dead one is registered. probe shows when it is in force.
	deadWebhook, probe *harness.Object
	refusals           int
}

// newOperator makes the habit's CRDs, with no setting but the opt-in and the long clocks.
func newOperator(t *testing.T, env *harness.Env, h habit, outside *cloud) *operator {
	o := &operator{habit: h, t: t, env: env, cloud: outside}
	options := []harness.KindOption{
		harness.InGroup(cmp.Or(h.group, h.id+".example.com")),
		harness.Set("release-after-gone", "2s"),
		// While an operator is stopped, Sexton's finalizer waits this long for the children that have the operator's.
		harness.Set("collect-timeout", "5s"),
	}
	// Any other operator ends the hold on a deleted namespace by finishing.
	if h.refuses || h.slow {
		options = append(options, harness.Set("teardown-timeout", "2s"))
	}
	o.kinds = append(o.kinds, env.Kind(h.kind, options...))
	if h.childIsOptedIn {
		o.kinds = append(o.kinds, env.Kind(h.childKind, options...))
	} else if h.childKind != "" {
		o.kinds = append(o.kinds, env.Kind(h.childKind, harness.InGroup(o.kinds[0].Group), harness.NotOptedIn()))
	}
	t.Cleanup(func() {
		if o.controller != nil {
			o.controller.stop()
		}
	})
	return o
}

func (o *operator) isOptedIn(kind string) bool {
	return kind == o.kind || kind == o.childKind && o.childIsOptedIn
}

func (o *operator) family(namespace, name string) family {
	f := family{namespace: namespace, name: name}
	if o.childKind != "" {
		f.childKind = o.kinds[1]
	}
	return f
}

// createOwner does what a user does.
func (o *operator) createOwner(user *harness.Client, namespace, name string, edits ...harness.Edit) *harness.Object {
	if o.hasSecret {
		user.Create(o.family(namespace, name).credentials())
	}
	owner := o.kinds[0].New(namespace, name, harness.Field("spec.size", "small"))
	for _, edit := range o.manifest {
		edit(owner)
	}
	for _, edit := range edits {
		edit(owner)
	}
	return user.Create(owner)
}

// deploy makes the ServiceAccount, its rights, the Deployment and a ready pod.
func (o *operator) deploy() {
	account := o.env.Account(operatorsNamespace, o.id)
	rights := []rbacv1.PolicyRule{
		harness.Rights("", "configmaps,secrets,services,persistentvolumeclaims"),
		harness.Rights("apps", "statefulsets"),
	}
	for _, kind := range o.kinds {
		rights = append(rights, kind.Rights())
	}
	account.Grant("", rights...)
	o.install = account.Deploy()
}

// uninstall overrides no refusal. Every owner is alive, so Sexton may only warn.
func (o *operator) uninstall() {
	o.install.StopPod()
	o.env.Delete(o.install.Deployment)
	o.env.Delete(o.install.ServiceAccount)
	for _, grant := range o.install.Grants {
		o.env.Delete(grant)
	}
}

// start runs the operator's program in the pod.
func (o *operator) start() {
	if o.deadWebhook != nil {
		o.env.Delete(o.deadWebhook)
		o.deadWebhook = nil
		o.env.Eventually("the webhook of "+o.id+" answers", func() bool {
			change := client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"probe": "true"}}}`))
			return o.env.API.Patch(o.t.Context(), o.probe.DeepCopy(), change, client.DryRunAll) == nil
		})
	}
	var err error
	o.controller, err = startController(o.t.Context(), o)
	if err != nil {
		o.t.Fatalf("starting the operator %s: %v", o.id, err)
	}
}

// stop ends the operator's program.
func (o *operator) stop() {
	o.controller.stop()
	o.controller = nil
	if !o.hasWebhook {
		return
	}
	if o.probe == nil {
		o.probe = o.createOwner(o.env.Client, elsewhere, o.id)
	}
	o.deadWebhook = o.env.Validating(harness.Webhook(o.kinds[0], harness.ServiceBackend(operatorsNamespace, o.id)))
	o.env.AwaitRefusal(o.probe)
	o.refusals++
}
