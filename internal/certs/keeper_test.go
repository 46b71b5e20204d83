package certs

import (
	"bytes"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"sexton.dev/sexton/test/controlplane"
	"sexton.dev/sexton/test/harness"
)

func TestKeeper(t *testing.T) {
	plane := harness.Bare(t, controlplane.Options{})
	plane.Plane.StopControllerManager()

	t.Run("WaitsForTheConfigurationAndSignsForNamesAndAddresses", func(t *testing.T) {
		s := newSite(t, plane)
		keeper := s.replica("")
		s.Eventually("there is a certificate", func() bool { return served(keeper) != nil })
		if err := keeper.Ready(); err == nil || !strings.Contains(err.Error(), s.name) {
			t.Errorf("want to be unready for want of the configuration, got %v", err)
		}
		s.register()
		s.awaitReady(keeper)
		if !accepts(s.configuration(), served(keeper), "127.0.0.1") {
			t.Error("the certificate is not for the IP address")
		}
	})

	t.Run("ReplicasMoveToANewBuiltInAuthorityAndFailNoRequest", func(t *testing.T) {
		s := newSite(t, plane)
		s.register()
		first, second := s.replica(""), s.replica("")
		s.awaitReady(first, second)
		s.expectRotation(func() { s.Delete(harness.Secret(s.name, "ca")) }, first, second)
		s.expectNoWrite()
	})

	t.Run("NewFilesAreServedAndFailNoRequest", func(t *testing.T) {
		s := newSite(t, plane)
		s.register()
		dir := issue(t).write(t, t.TempDir())
		keeper := s.replica(dir)
		s.awaitReady(keeper)
		s.expectRotation(func() { issue(t).write(t, dir) }, keeper)
	})

	t.Run("IsUnreadyAndSaysWhyWhileTheValidatingConfigurationIsMissing", func(t *testing.T) {
		s := newSite(t, plane)
		s.registerMutating()
		keeper := s.replica(issue(t).write(t, t.TempDir()))
		namesWhatIsMissing := func() bool {
			err := keeper.Ready()
			return err != nil && strings.Contains(err.Error(), "ValidatingWebhookConfiguration "+s.name+" is missing")
		}
		s.Eventually("the replica names what is missing", namesWhatIsMissing)

		s.registerValidating()
		s.awaitReady(keeper)
		want := s.configuration().Webhooks[0].ClientConfig.CABundle
		if !bytes.Equal(s.validating().Webhooks[1].ClientConfig.CABundle, want) {
			t.Error("the two configurations have different caBundles")
		}

		must(t, s.API.Delete(t.Context(), s.validating()))
		s.Eventually("the replica names what is missing again", namesWhatIsMissing)
	})

	t.Run("ReplicasWithDifferentAuthoritiesDoNotFight", func(t *testing.T) {
		s := newSite(t, plane)
		keepers := []*Keeper{
			s.replica(""),
			s.replica(issue(t).write(t, t.TempDir())),
			s.replica(issue(t).write(t, t.TempDir())),
		}
		s.register()
		s.awaitReady(keepers...)
		s.expectNoWrite()
		s.awaitReady(keepers...)
	})

	t.Run("BrokenFilesLeaveTheOldCertificateServedAndTrusted", func(t *testing.T) {
		s := newSite(t, plane)
		s.register()
		dir := issue(t).write(t, t.TempDir())
		keeper := s.replica(dir)
		s.awaitReady(keeper)
		old := served(keeper)

		pemFiles{key: "garbage"}.write(t, dir)
		s.setBundle("garbage")

		s.Eventually("the bundle is restored", func() bool { return accepts(s.configuration(), old, host) })
		s.Consistently(harness.Quiet, "the old certificate is served", func() bool { return served(keeper).Equal(old) })
	})

	t.Run("WithoutAnAuthorityTheBundleIsLeftToItsInjector", func(t *testing.T) {
		s := newSite(t, plane)
		s.register()
		files := issue(t)
		keeper := s.replica(pemFiles{cert: files.cert, key: files.key}.write(t, t.TempDir()))
		s.expectNoWrite()
		if keeper.Ready() == nil {
			t.Error("ready with an empty bundle")
		}
		s.setBundle(files.ca)
		s.awaitReady(keeper)
		s.expectNoWrite()
	})

	t.Run("AnExpiredCertificateTurnsUnreadyAndCausesNoWrites", func(t *testing.T) {
		s := newSite(t, plane)
		s.register()
		brief := issue(t, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(10 * time.Second) })
		keeper := s.replica(brief.write(t, t.TempDir()))
		s.awaitReady(keeper)
		s.Eventually("the replica is unready", func() bool { return keeper.Ready() != nil })
		s.setBundle("")
		s.expectNoWrite()
	})
}

func sourceOf(t *testing.T, contents pemFiles) *fileSource {
	t.Helper()
	return &fileSource{dir: contents.write(t, t.TempDir()), hosts: []string{host}, clock: clock.RealClock{}}
}

func TestAuthorityThatIsSuppliedLaterIsFoundThoughTheLeafIsTheSame(t *testing.T) {
	good := issue(t)
	for name, later := range map[string]pemFiles{
		"in ca.crt":               {ca: good.ca},
		"at the end of the chain": {cert: good.cert + good.ca},
	} {
		source := sourceOf(t, pemFiles{cert: good.cert, key: good.key})
		before, err := source.newest()
		must(t, err)
		later.write(t, source.dir)
		after, err := source.newest()
		must(t, err)
		if before.authority != nil || after.authority == nil {
			t.Errorf("%s: the authority was not found", name)
		}
	}
}

func TestUnusableFilesAreRefusedWithTheCause(t *testing.T) {
	good, other := issue(t), issue(t)
	for want, contents := range map[string]pemFiles{
		"tls.key":           {cert: good.cert},
		"does not match":    {cert: good.cert, key: other.key},
		"unknown authority": {cert: good.cert, key: good.key, ca: other.ca},
		"ca.crt":            {cert: good.cert, key: good.key, ca: "garbage"},
		"not for " + host:   issue(t, func(c *x509.Certificate) { c.DNSNames = []string{"example.com"} }),
		"expired":           issue(t, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }),
	} {
		if _, err := sourceOf(t, contents).newest(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestOnlyTheAuthorityThatSignedIsTrusted(t *testing.T) {
	good := issue(t)
	for name, contents := range map[string]pemFiles{
		"among others in ca.crt":  {cert: good.cert, key: good.key, ca: issue(t).ca + good.ca},
		"at the end of the chain": {cert: good.cert + good.ca, key: good.key},
	} {
		got, err := sourceOf(t, contents).newest()
		must(t, err)
		if got.authority == nil || encode(t, got.authority) != good.ca {
			t.Errorf("%s: got another authority", name)
		}
	}
}

func TestBundleDropsExpiredRepeatedAndOldestAuthorities(t *testing.T) {
	now := time.Now()
	var valid []*x509.Certificate
	for i := range byte(maxAuthorities + 2) {
		valid = append(valid, &x509.Certificate{Raw: []byte{i}, NotAfter: now.Add(time.Hour)})
	}
	expired := &x509.Certificate{Raw: []byte("expired"), NotAfter: now}
	got := union(append([]*x509.Certificate{valid[0], nil, expired}, valid...), now)
	if encode(t, got...) != encode(t, valid[:maxAuthorities]...) {
		t.Errorf("kept %d authorities, and not the first %d", len(got), maxAuthorities)
	}
}

func TestAuthorityTooBriefToRotateIsRefused(t *testing.T) {
	_, err := New(Options{
		Config:               &rest.Config{},
		Namespace:            "a",
		Hosts:                []string{host},
		CASecret:             "ca",
		CALifetime:           time.Second,
		WebhookConfiguration: "a",
	})
	if err == nil || !strings.Contains(err.Error(), "at least 1m") {
		t.Errorf("got %v", err)
	}
}
