package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"harnessgateway/internal/pki"
	"harnessgateway/spawn"
)

// guard admits only the callers that the configuration names.
type guard struct {
	next  http.Handler
	auth  Auth
	certs *pki.Server
	open  bool // no credentials are configured, so only this machine can connect
	tcp   bool
}

func newGuard(cfg Config, next http.Handler, log *slog.Logger) (*guard, error) {
	a := cfg.Auth
	certs, err := newCerts(a, log)
	return &guard{
		next: next, auth: a, certs: certs,
		open: a.Token == "" && a.TokenFile == "" && a.CA == "", tcp: !strings.HasPrefix(cfg.API, unixPrefix),
	}, err
}

type callerKey struct{}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if g.tcp && g.fromAnotherSite(r) {
		refuse(w, r, &spawn.Error{Code: spawn.CodePermissionDenied, Message: "requests made by other web sites are refused; without api_auth, the host must be localhost or a loopback address"})
		return
	}
	caller, ok := g.caller(r)
	if !ok && r.URL.Path != "/health" {
		w.Header().Set("WWW-Authenticate", "Bearer")
		refuse(w, r, &spawn.Error{Code: spawn.CodeUnauthorized, Message: "the API needs its bearer token, or an operator's certificate"})
		return
	}
	g.next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
}

// fromAnotherSite covers reads too, which net/http's own protection lets through, and a page that
// has pointed its own name at this machine.
func (g *guard) fromAnotherSite(r *http.Request) bool {
	if g.open && !loopbackHost((&url.URL{Host: r.Host}).Hostname()) {
		return true
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		return err != nil || u.Host != r.Host
	}
	return strings.HasSuffix(r.Header.Get("Sec-Fetch-Site"), "-site")
}

func (g *guard) caller(r *http.Request) (name string, ok bool) {
	if g.open {
		return "", true
	}
	// Revocation is checked for each request, because a connection may outlive it.
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && !g.certs.Revoked(r.TLS.PeerCertificates[0]) {
		if name, ok := pki.Operator(r.TLS.PeerCertificates[0]); ok {
			return "operator " + name, true
		}
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token, err := g.auth.Secret() // read each time, so that it can be changed without a restart
	want, got := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(strings.TrimSpace(given)))
	return "token", err == nil && token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(want[:], got[:]) == 1
}
