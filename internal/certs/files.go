package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"
)

const (
	caKey = "ca.crt"
	// rereadInterval is how often the files are compared with what was loaded.
	rereadInterval = time.Second
)

// fileSource is a certificate that somebody else renews, usually in a mounted Secret.
//
// The three files count only as a matching set. controller-runtime's certwatcher compares only the
// leaf and the key, so it would never notice a renewed ca.crt, or an intermediate added to tls.crt.
type fileSource struct {
	clock clock.Clock
	dir   string
	hosts []string

	loaded   *credential
	contents pemFiles
}

type pemFiles struct{ cert, key, ca string }

func (f *fileSource) run(ctx context.Context, notify func()) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-f.clock.After(rereadInterval):
			notify()
		}
	}
}

func (f *fileSource) newest() (*credential, error) {
	certPEM, certErr := os.ReadFile(filepath.Join(f.dir, corev1.TLSCertKey))
	keyPEM, keyErr := os.ReadFile(filepath.Join(f.dir, corev1.TLSPrivateKeyKey))
	caPEM, caErr := os.ReadFile(filepath.Join(f.dir, caKey))
	if errors.Is(caErr, fs.ErrNotExist) {
		caErr = nil
	}
	if err := errors.Join(certErr, keyErr, caErr); err != nil {
		return nil, fmt.Errorf("reading the serving certificate: %w", err)
	}
	contents := pemFiles{cert: string(certPEM), key: string(keyPEM), ca: string(caPEM)}
	if f.loaded != nil && contents == f.contents {
		return f.loaded, nil
	}
	loaded, err := f.parse(certPEM, keyPEM, caPEM)
	if err != nil {
		return nil, fmt.Errorf("the certificate in %s: %w", f.dir, err)
	}
	f.loaded = loaded
	f.contents = contents
	return loaded, nil
}

func (f *fileSource) parse(certPEM, keyPEM, caPEM []byte) (*credential, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(f.hosts, func(host string) bool { return pair.Leaf.VerifyHostname(host) == nil }) {
		return nil, fmt.Errorf("it is for %v, not for %s", pair.Leaf.DNSNames, strings.Join(f.hosts, " or "))
	}
	if expiry := pair.Leaf.NotAfter; f.clock.Now().After(expiry) {
		return nil, fmt.Errorf("it expired at %s", expiry.Format(time.RFC3339))
	}
	if len(bytes.TrimSpace(caPEM)) == 0 {
		return &credential{pair: &pair, authority: selfSignedRoot(&pair)}, nil
	}
	roots, err := cert.ParseCertsPEM(caPEM)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", caKey, err)
	}
	authority, err := verifyChain(&pair, roots)
	if err != nil {
		return nil, fmt.Errorf("checking it against %s: %w", caKey, err)
	}
	return &credential{pair: &pair, authority: authority}, nil
}

// selfSignedRoot finds the authority of a chain that brings its own, as one
// from `openssl req -x509` does.
func selfSignedRoot(pair *tls.Certificate) *x509.Certificate {
	last, err := x509.ParseCertificate(pair.Certificate[len(pair.Certificate)-1])
	if err != nil || last.CheckSignature(last.SignatureAlgorithm, last.RawTBSCertificate, last.Signature) != nil {
		return nil
	}
	return last
}
