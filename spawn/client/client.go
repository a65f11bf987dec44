// Package client talks to a running gateway or cloud over its HTTP API.
package client

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"harnessgateway/internal/unixsock"
	"harnessgateway/spawn"
)

// Options hold a client's credentials. The zero value has none.
type Options struct {
	Token string
	TLS   *tls.Config // makes HOST:PORT mean https
}

// Client is safe for concurrent use. A refusal by the daemon is a *spawn.Error. Numbers in user
// data arrive as json.Number, which keeps them exact.
type Client struct {
	base, token string
	http        http.Client
}

// New returns a client for HOST:PORT, an http or https URL, or unix:PATH.
func New(address string, o Options) *Client {
	t := &http.Transport{TLSClientConfig: o.TLS, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute}
	c := &Client{base: strings.TrimSuffix(address, "/"), token: o.Token, http: http.Client{Transport: t}}
	switch path, isUnix := strings.CutPrefix(address, "unix:"); {
	case isUnix:
		c.base = "http://localhost"
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return unixsock.Dial(ctx, path) }
	case strings.Contains(address, "://"):
	case o.TLS != nil:
		c.base = "https://" + address
	default:
		c.base = "http://" + address
	}
	return c
}

// Close closes the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Open returns the body of any GET route, such as /v1/status. The caller closes it.
func (c *Client) Open(ctx context.Context, route string) (io.ReadCloser, error) {
	return c.Do(ctx, http.MethodGet, route, nil, nil)
}

// Do is Open for any method, with a JSON body and more headers. Both may be nil.
func (c *Client) Do(ctx context.Context, method, route string, header http.Header, body []byte) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", string(spawn.JSON))
	maps.Copy(req.Header, header)
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status is reported in any case
	var refusal spawn.Error
	if json.Unmarshal(text, &refusal) != nil || refusal.Code == "" {
		return nil, fmt.Errorf("%s %s: %s: %.200s", method, route, resp.Status, bytes.TrimSpace(text))
	}
	return nil, &refusal
}

func decode[T any](r io.Reader) (v T, err error) {
	dec := json.NewDecoder(r)
	dec.UseNumber()
	err = dec.Decode(&v)
	return v, err
}

func call[T any](ctx context.Context, c *Client, method, route string, body []byte) (v T, err error) {
	return read[T](c.Do(ctx, method, route, nil, body))
}

func read[T any](r io.ReadCloser, err error) (v T, _ error) {
	if err != nil {
		return v, err
	}
	defer r.Close()
	return decode[T](r)
}

func post[T any](ctx context.Context, c *Client, route string, req spawn.Request) (v T, err error) {
	if req.InputData == nil {
		req.InputData = spawn.Object{}
	}
	body, err := spawn.Marshal(spawn.JSON, req)
	if err != nil {
		return v, err
	}
	return call[T](ctx, c, http.MethodPost, route, body)
}

// Spawn returns the task's id once the task is on the daemon's disk.
func (c *Client) Spawn(ctx context.Context, req spawn.Request) (taskID string, err error) {
	t, err := post[spawn.Task](ctx, c, "/v1/spawn", req)
	return t.TaskID, err
}

// Explain says where a request would go, and why, without spawning it.
func (c *Client) Explain(ctx context.Context, req spawn.Request) (spawn.Placement, error) {
	return post[spawn.Placement](ctx, c, "/v1/spawn?dry_run=true", req)
}

// Cancel cancels a task and returns it. It is not final yet if another node has to decide, or a
// workflow has to roll back.
func (c *Client) Cancel(ctx context.Context, id string) (spawn.Task, error) {
	return call[spawn.Task](ctx, c, http.MethodPost, "/v1/tasks/"+url.PathEscape(id)+"/cancel", nil)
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

// Task returns a task as it is now.
func (c *Client) Task(ctx context.Context, id string) (spawn.Task, error) {
	return call[spawn.Task](ctx, c, http.MethodGet, "/v1/tasks/"+url.PathEscape(id), nil)
}

// Wait returns a task once it has completed or failed.
func (c *Client) Wait(ctx context.Context, id string) (spawn.Task, error) {
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		if t, err := c.Task(ctx, id); err != nil || t.Status.Final() {
			return t, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return spawn.Task{}, ctx.Err()
		}
	}
}

// Tasks yields every task that matches, newest first. The filter's Limit is the size of a page.
func (c *Client) Tasks(ctx context.Context, f spawn.Filter) iter.Seq2[spawn.Task, error] {
	return func(yield func(spawn.Task, error) bool) {
		for {
			page, err := c.Page(ctx, f)
			if err != nil {
				yield(spawn.Task{}, err)
				return
			}
			for _, t := range page.Tasks {
				if !yield(t, nil) {
					return
				}
			}
			if f.Next = page.Next; f.Next == "" {
				return
			}
		}
	}
}

// Page returns one page of the tasks that match.
func (c *Client) Page(ctx context.Context, f spawn.Filter) (spawn.Page, error) {
	q := url.Values{}
	set := func(given bool, name, value string) {
		if given {
			q.Set(name, value)
		}
	}
	set(f.Status != "", "status", string(f.Status))
	set(f.AgentType != "", "agent_type", f.AgentType)
	set(f.Vehicle != "", "vehicle", f.Vehicle)
	set(!f.Since.IsZero(), "since", f.Since.Format(time.RFC3339Nano))
	set(!f.Until.IsZero(), "until", f.Until.Format(time.RFC3339Nano))
	set(f.Limit != 0, "limit", strconv.Itoa(f.Limit))
	set(f.Next != "", "next", f.Next)
	return call[spawn.Page](ctx, c, http.MethodGet, "/v1/tasks?"+q.Encode(), nil)
}

// Agents lists the types that the daemon knows.
func (c *Client) Agents(ctx context.Context) ([]spawn.Agent, error) {
	list, err := call[struct{ Agents []spawn.Agent }](ctx, c, http.MethodGet, "/v1/agents", nil)
	return list.Agents, err
}

// Events yields the events after a cursor, or from now on if it is empty. It always ends with an
// error; call it again with the last Cursor to resume.
func (c *Client) Events(ctx context.Context, cursor string) iter.Seq2[spawn.Notice, error] {
	return func(yield func(spawn.Notice, error) bool) {
		body, err := c.Open(ctx, "/v1/events?after="+url.QueryEscape(cursor))
		if err != nil {
			yield(spawn.Notice{}, err)
			return
		}
		defer body.Close()
		for lines := bufio.NewReader(body); ; {
			line, err := lines.ReadString('\n')
			field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
			switch {
			case err != nil:
				yield(spawn.Notice{}, fmt.Errorf("the event stream ended: %w", err))
				return
			case field == "id":
				cursor = value
			case field == "data":
				e, err := decode[spawn.Event](strings.NewReader(value))
				if !yield(spawn.Notice{Cursor: cursor, Event: e}, err) || err != nil {
					return
				}
			}
		}
	}
}
