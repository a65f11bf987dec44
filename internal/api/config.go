package api

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"harnessgateway/internal/conf"
	"harnessgateway/internal/pki"
	"harnessgateway/spawn/scheduler"
)

// Config is the part of the configuration that the gateway and the cloud share.
type Config struct {
	Pos      conf.Pos
	Version  int              `yaml:"config_version"`
	StateDir conf.Path        `yaml:"state_dir"`
	API      string           `yaml:"api"`
	Auth     Auth             `yaml:"api_auth"`
	Agents   conf.Path        `yaml:"agents"`
	Node     scheduler.Node   `yaml:"node"`
	Tasks    scheduler.Limits `yaml:"tasks"`
}

// Auth says who may use the API. With Cert and Key it is served over TLS, and with CA an
// operator's certificate is as good as the token.
type Auth struct {
	Pos       conf.Pos
	Token     string    `yaml:"token"`
	TokenFile conf.Path `yaml:"token_file"`
	pki.Files
}

// Secret returns the bearer token, or "" if there is none.
func (a Auth) Secret() (string, error) {
	if a.TokenFile == "" {
		return a.Token, nil
	}
	if a.Token != "" {
		return "", errors.New("give token or token_file, not both")
	}
	return conf.ReadSecret(a.TokenFile)
}

const unixPrefix = "unix:"

// Resolve fills in the paths that default to lying beside the file.
func (c *Config) Resolve(problems *conf.Problems) {
	conf.CheckVersion(c.Pos, "config_version", cmp.Or(c.Version, 1), problems)
	dir, _ := filepath.Abs(filepath.Dir(c.Pos.File)) // conf.Load has just done the same
	c.StateDir = cmp.Or(c.StateDir, conf.Path(filepath.Join(dir, "state")))
	c.API = cmp.Or(c.API, unixPrefix+filepath.Join(string(c.StateDir), "api.sock"))
	if path, ok := strings.CutPrefix(c.API, unixPrefix); ok && !filepath.IsAbs(path) {
		c.API = unixPrefix + filepath.Join(dir, path)
	}
}

// Check reports what is wrong with the API's address and authentication.
func (c *Config) Check(problems *conf.Problems) {
	a := c.Auth
	token, err := a.Secret()
	if err != nil {
		problems.Errorf(a.Pos.Key("token_file"), "%v", err)
	}
	a.Check(a.Pos, problems)
	if a.CA != "" && a.Cert == "" {
		problems.Errorf(a.Pos.Key("ca"), "ca needs cert and key, since client certificates need TLS")
	}
	if strings.HasPrefix(c.API, unixPrefix) {
		if a.Cert != "" {
			problems.Errorf(a.Pos.Key("cert"), "TLS needs a TCP address under api")
		}
		return
	}
	switch loopback, addrErr := Loopback(c.API); {
	case addrErr != nil:
		problems.Errorf(c.Pos.Key("api"), "api %v, or unix:PATH", addrErr)
	case loopback || err != nil:
	case token == "" && a.CA == "":
		problems.Errorf(c.Pos.Key("api"), "%s is beyond loopback, which needs authentication: give api_auth a token_file, or ca, cert and key", c.API)
	case a.Cert == "":
		problems.Warnf(c.Pos.Key("api"), "the token crosses the network in the clear; give api_auth a cert and key")
	}
}

// Loopback checks an address to listen on, and reports whether only this machine can reach it.
func Loopback(address string) (bool, error) {
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return false, errors.New("must be HOST:PORT, such as 127.0.0.1:8080")
	}
	return loopbackHost(host), nil
}

func loopbackHost(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || strings.EqualFold(host, "localhost")
}
