package client

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/url"

	"harnessgateway/spawn"
)

// Agents lists the types that the daemon knows.
func (c *Client) Agents(ctx context.Context) ([]spawn.Agent, error) {
	list, err := call[struct{ Agents []spawn.Agent }](ctx, c, http.MethodGet, "/v1/agents", nil)
	return list.Agents, err
}

// Register stores a manifest, in YAML or JSON, and puts it in force. It needs the administrator's
// token, and where the daemon has trusted keys, the manifest's signature file.
func (c *Client) Register(ctx context.Context, manifest, signature []byte) (spawn.Agent, error) {
	header := http.Header{"Content-Type": {"application/yaml"}, "X-Signature": {base64.StdEncoding.EncodeToString(signature)}}
	return read[spawn.Agent](c.Do(ctx, http.MethodPost, "/v1/agents", header, manifest))
}

// Deregister removes a type's manifest. It needs the administrator's token.
func (c *Client) Deregister(ctx context.Context, agentType string) error {
	body, err := c.Do(ctx, http.MethodDelete, "/v1/agents/"+url.PathEscape(agentType), nil, nil)
	if err != nil {
		return err
	}
	return body.Close()
}

// Reload has the daemon read its manifests, workflows and routes again, and returns the faults that
// it found. It needs the administrator's token.
func (c *Client) Reload(ctx context.Context) (faults []string, err error) {
	answer, err := call[struct{ Faults []string }](ctx, c, http.MethodPost, "/v1/reload", nil)
	return answer.Faults, err
}
