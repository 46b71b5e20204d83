package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sexton.dev/sexton/api/v1alpha1"
	"sexton.dev/sexton/internal/config"
	"sexton.dev/sexton/internal/object"
	"sexton.dev/sexton/internal/plugin/cli"
	"sexton.dev/sexton/internal/plugin/leaks"
	"sexton.dev/sexton/internal/plugin/preview"
	"sexton.dev/sexton/internal/plugin/report"
	"sexton.dev/sexton/internal/plugin/why"
	"sexton.dev/sexton/internal/redact"
)

// read finds the terminating owners that a target stands for, as the members of a preview. It fails if any setting
// that guards them is bad or hidden.
func read(ctx context.Context, s *cli.Session, target cli.Target) (*preview.Input, error) {
	subject, err := s.Find(ctx, target)
	if err != nil {
		return nil, err
	}
	if !subject.Terminating() {
		return nil, fmt.Errorf("%s is not being deleted, and release never begins a deletion", subject)
	}
	scope, err := s.LoadScope(ctx, subject, true)
	if err != nil {
		return nil, err
	}
	if s.SettingsErr != nil {
		return nil, fmt.Errorf("refusing to release, because settings that may protect a finalizer cannot be read: %w",
			s.SettingsErr)
	}
	var owners []*object.Meta
	for _, m := range scope.Members() {
		if m.Terminating() && (s.CanOwn(m) || s.Policies.IsBuiltIn(m)) {
			owners = append(owners, m)
		}
	}
	if len(owners) == 0 {
		return nil, nothingToRelease(scope, s.Policies)
	}
	if err := checkSettings(owners, s.Policies); err != nil {
		return nil, err
	}
	in, err := preview.ReadTerminating(ctx, s, subject, owners)
	if err != nil {
		return nil, err
	}
	return in, readBuiltIn(ctx, s, in)
}

func nothingToRelease(scope *cli.Scope, policies *config.Set) error {
	cause := "only Kubernetes holds it, or its kind is never released"
	if slices.Contains(policies.Excluded(), scope.Namespace) {
		cause = "Sexton never acts in " + scope.Namespace
	} else if cli.IsContainer(scope.Subject) {
		cause = "nothing in it is terminating with an operator's finalizer"
	}
	return fmt.Errorf("nothing to release for %s: %s. See: %s",
		scope.Subject, cause, scope.Subject.Command("sexton why"))
}

func checkSettings(owners []*object.Meta, policies *config.Set) error {
	for _, owner := range owners {
		if p := policies.Kind(owner.Resource.GroupKind()); p != nil && len(p.Errors) > 0 {
			return fmt.Errorf("refusing to release, because CRD %s has bad settings: %w", p.Name(), p.Errors[0])
		}
		if bad := policies.Namespace(owner.Namespace).Problem; bad != "" {
			return fmt.Errorf("refusing to release, because namespace %s has bad settings: %s", owner.Namespace, bad)
		}
	}
	return nil
}

// readBuiltIn adds the forecasts of the built-in members. It drops those whose finalizers go with an owner's, and
// so on that owner's record.
func readBuiltIn(ctx context.Context, s *cli.Session, in *preview.Input) error {
	in.Members = slices.DeleteFunc(slices.Clone(in.Members), func(m *object.Meta) bool {
		return s.Policies.IsBuiltIn(m) && releasedWithOwner(in, m)
	})
	for _, m := range in.Members {
		forecast, err := s.BuiltInForecast(ctx, m)
		if err != nil {
			return err
		}
		if forecast == nil {
			continue
		}
		if errs := forecast.Snapshot.Policy.Errors; len(errs) > 0 {
			return fmt.Errorf("refusing to release, because a kind that owns %s, or claims its finalizer, "+
				"has bad settings: %w", m, errs[0])
		}
		in.Forecasts[m.UID] = forecast
	}
	return nil
}

// readIdentifiers shows what the owners that are to be released may have outside the cluster. It reads only the
// first few, since each costs a request, and a plan has to be read. The records have them all.
func readIdentifiers(ctx context.Context, s *cli.Session, in *preview.Input, agreed *consent) []report.Finding {
	const most = 10
	owners := slices.DeleteFunc(slices.Clone(in.Members), func(m *object.Meta) bool {
		released := func(name string) bool { return agreed.releases[objectFinalizer{m.UID, name}] }
		return !s.CanOwn(m) || !slices.ContainsFunc(m.Finalizers, released)
	})
	var findings []report.Finding
	for _, owner := range owners[:min(len(owners), most)] {
		whole, err := s.Clients.Whole(ctx, owner)
		if err != nil {
			continue // The release reads the owner again, and stops if it cannot.
		}
		manifest := redact.Manifest{Content: whole.Object, Hidden: in.Forecasts[owner.UID].Snapshot.Policy.Redact}
		findings = append(findings, report.Under(owner, leaks.Identifiers(manifest.Identifiers()))...)
	}
	heading := "may leave behind what these name"
	if len(owners) > most {
		heading += fmt.Sprintf(", for the first %d of %d owners", most, len(owners))
	}
	return report.Section(report.Leak, heading, findings)
}

// tryRecording returns why the user could not store a record and its manifest in the cluster. It changes nothing.
func tryRecording(ctx context.Context, s *cli.Session) error {
	trial := metav1.ObjectMeta{GenerateName: "trial-"}
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}, FieldManager: v1alpha1.FieldManager}
	cleanup := &v1alpha1.Cleanup{ObjectMeta: trial}
	cleanup.Spec.DeletedAt = metav1.NewTime(s.Clock.Now())
	if _, err := s.Clients.Records.Create(ctx, cleanup, dryRun); apierrors.IsForbidden(err) {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: trial, Type: v1alpha1.ManifestSecretType}
	_, err := s.Clients.Kube.CoreV1().Secrets(s.SextonNamespace()).Create(ctx, secret, dryRun)
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w (--sexton-namespace names the one that Sexton is in)", err)
	case apierrors.IsForbidden(err):
		return err
	}
	return nil // Any other failure may be transient, and stops the release if it is not.
}

// readStillStuck returns what still holds a Namespace or a CRD after a release, or nil if that has gone or is about
// to. Other controllers get a moment to finish.
func readStillStuck(ctx context.Context, app *cli.App, subject *object.Meta) (*why.Input, error) {
	const looks = 3
	if !cli.IsContainer(subject) {
		return nil, nil // The outcome of the one owner tells.
	}
	for look := 1; ; look++ {
		session, err := app.Open(ctx)
		if err != nil {
			return nil, err
		}
		stuck, err := why.Read(ctx, session, cli.Target{Type: subject.Resource.String(), Name: subject.Name})
		switch {
		case errors.Is(err, cli.ErrNotFound):
			return nil, nil
		case err != nil:
			return nil, err
		case !stuck.StillStuck(subject.UID):
			return nil, nil
		case look == looks:
			return stuck, nil
		}
		select {
		case <-ctx.Done():
			return stuck, nil
		case <-app.Clock.After(time.Second):
		}
	}
}
