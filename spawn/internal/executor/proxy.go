package executor

import "harnessgateway/spawn/internal/sandbox"

// ProxyEnv returns the variables that lead an image with a restricted network to a node's proxy.
// They may hold its password.
func (i Image) ProxyEnv(proxy string) []string {
	if proxy == "" || i.Network != sandbox.Restricted {
		return nil
	}
	return []string{"HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "http_proxy=" + proxy, "https_proxy=" + proxy}
}
