package pki

import (
	"crypto/x509"
	"slices"
	"time"
)

// Expiry returns when the first certificate of this end's chain ends. It reports false if there is
// none that can be read.
func (f Files) Expiry() (time.Time, bool) {
	chain, err := readCertificates(string(f.Cert))
	if err != nil {
		return time.Time{}, false
	}
	return slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter, true
}
