// Package mqtt keeps a connection to a broker, for either end of the link.
//
// It publishes at QoS 0 in clean sessions, because a broker's acknowledgement proves nothing and
// the link has its own receipts. Each connection gets a fresh paho client, whose own reconnection
// reports success for publishes that it lost.
package mqtt

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/url"
	"strings"
	"sync"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"harnessgateway/internal/wait"
)

// Options describe a client.
type Options struct {
	Broker *url.URL
	// Name starts the client id. The rest is random, so that nobody can take it over.
	Name string
	// Credentials are asked for on each connection, so that changed files take effect.
	Credentials func() (tlsConfig *tls.Config, username, password string, err error)
	// Explain adds the likely cause to the error that ended a connection.
	Explain    func(error) error
	KeepAlive  time.Duration
	Timeout    time.Duration // for connecting, for a ping's answer, and for a write
	MaxBackoff time.Duration
	Log        *slog.Logger

	Subscription string
	Receive      func(topic string, payload []byte) // must not block
	Oversized    func(error)                        // a packet was skipped
	Connected    func()
	Disconnected func()
	// Farewell, if set, returns what is published when the given connection ends, however it ends.
	Farewell func(connection uint32) (topic string, payload []byte)
	// Count, if set, is told of all bytes on the network, with an estimate of TCP/IP's own.
	Count func(bytes int)
}

// Status is the state of the connection.
type Status struct {
	Connected   bool
	Connection  uint32 // tells this connection from the ones before it; never 0
	Connections uint64
	Failures    uint64 // connections that ended or were never made
	Err         error  // why the last one ended or failed
}

// Client is safe for concurrent use.
type Client struct {
	opts  Options
	hurry chan struct{}

	mu      sync.Mutex
	current *connection
	status  Status
}

type connection struct {
	paho.Client
	ctx  context.Context
	fail context.CancelCauseFunc
}

// New returns a client that connects once Run is called.
func New(opts Options) *Client { return &Client{opts: opts, hurry: make(chan struct{}, 1)} }

// Hurry cuts the present or the next pause between two connections short.
func (c *Client) Hurry() { wait.Wake(c.hurry) }

// Drop ends the present connection, for a fresh one.
func (c *Client) Drop(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		c.current.fail(cause)
	}
}

// Status returns the present state.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status
}

// Run connects and reconnects until ctx ends.
func (c *Client) Run(ctx context.Context) {
	const stable = 3 * time.Second
	first := min(500*time.Millisecond, c.opts.MaxBackoff)
	var reported string
	for pause := first; ; pause = min(2*pause, c.opts.MaxBackoff) {
		lasted, err := c.session(ctx)
		if ctx.Err() != nil {
			return
		}
		err = c.opts.Explain(err)
		c.mu.Lock()
		c.status.Err = err
		c.status.Failures++
		c.mu.Unlock()
		if lasted > stable {
			pause, reported = first, ""
		}
		// A tunnel should not fill the log, though each try has another local port.
		if cause := err.Error()[strings.LastIndex(err.Error(), ": ")+1:]; cause != reported {
			c.opts.Log.Warn("no connection to the broker; trying again", "broker", c.opts.Broker.Redacted(), "error", err)
			reported = cause
		}
		// The jitter spreads a fleet that lost its broker at the same moment.
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-c.hurry:
		case <-ctx.Done():
			return
		}
	}
}

// ErrSubscription ends a connection on which the broker took the login, but not the subscription.
var ErrSubscription = errors.New("the broker refuses a subscription")

// session makes one connection, and returns how long it was up and why it ended.
func (c *Client) session(ctx context.Context) (time.Duration, error) {
	o := c.opts
	tlsConfig, username, password, err := o.Credentials()
	if err != nil {
		return 0, err
	}
	socket, err := dial(ctx, o, tlsConfig)
	if err != nil {
		return 0, err
	}
	defer socket.Close()

	conn, id := new(connection), rand.Uint32()|1
	conn.ctx, conn.fail = context.WithCancelCause(ctx)
	defer conn.fail(nil)
	po := paho.NewClientOptions().AddBroker(o.Broker.String()).SetProtocolVersion(4).
		SetClientID(fmt.Sprintf("%s-%012x", o.Name, rand.Uint64()>>16)).SetUsername(username).SetPassword(password).
		SetCleanSession(true).SetAutoReconnect(false).SetConnectRetry(false).
		SetLogger(slog.New(slog.DiscardHandler)). // its own formats several lines for each packet, and drops them
		SetKeepAlive(o.KeepAlive).SetPingTimeout(o.Timeout).SetWriteTimeout(o.Timeout).SetConnectTimeout(o.Timeout).
		SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return socket, nil }).
		SetConnectionLostHandler(func(_ paho.Client, err error) { conn.fail(err) }).
		SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) { o.Receive(m.Topic(), m.Payload()) })
	if o.Farewell != nil {
		topic, payload := o.Farewell(id)
		po.SetBinaryWill(topic, payload, 0, false)
	}
	conn.Client = paho.NewClient(po)
	if err := conn.await(conn.Connect(), o.Timeout); err != nil {
		return 0, err
	}
	// Closing the socket without a DISCONNECT makes the broker publish the farewell.
	defer func() {
		socket.Close()
		conn.Disconnect(0)
	}()
	sub := conn.Subscribe(o.Subscription, 0, nil)
	if err := conn.await(sub, o.Timeout); err != nil {
		return 0, err
	}
	const refused = 0x80
	for _, code := range sub.(*paho.SubscribeToken).Result() {
		if code == refused {
			return 0, fmt.Errorf("%w to %s; check its access rules and this node's name", ErrSubscription, o.Subscription)
		}
	}

	began := time.Now()
	c.mu.Lock()
	c.current, c.status = conn, Status{Connected: true, Connection: id, Connections: c.status.Connections + 1, Failures: c.status.Failures}
	c.mu.Unlock()
	o.Log.Info("connected to the broker", "broker", o.Broker.Redacted())
	o.Connected()
	<-conn.ctx.Done()
	c.mu.Lock()
	c.current, c.status.Connected = nil, false
	c.mu.Unlock()
	o.Disconnected()
	return time.Since(began), context.Cause(conn.ctx)
}

// await waits on the token, the connection's loss and a deadline together, since paho may leave a
// token hanging.
func (conn *connection) await(t paho.Token, limit time.Duration) error {
	select {
	case <-t.Done():
		return t.Error()
	case <-conn.ctx.Done():
		return context.Cause(conn.ctx)
	case <-time.After(limit):
		return errors.New("the broker does not answer")
	}
}

// Publish returns once the message is written to the socket. Without a connection it is dropped,
// which the link's receipts make good.
func (c *Client) Publish(topic string, payload []byte) {
	c.mu.Lock()
	conn := c.current
	c.mu.Unlock()
	if conn == nil {
		return
	}
	// paho's Publish itself blocks, for the whole write timeout, if the connection dies under it.
	done := make(chan error, 1)
	go func() { done <- conn.await(conn.Publish(topic, 0, false, payload), c.opts.Timeout) }()
	select {
	case err := <-done:
		if err != nil {
			conn.fail(err)
		}
	case <-conn.ctx.Done():
	}
}
