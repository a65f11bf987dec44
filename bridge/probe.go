package bridge

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"time"

	"harnessgateway/bridge/internal/mqtt"
	"harnessgateway/bridge/internal/wire"
	"harnessgateway/internal/clock"
)

// ErrSubscription is in Probe's error when the broker takes the login, but not the subscription.
var ErrSubscription = mqtt.ErrSubscription

// Probe connects, logs in and subscribes once as the named vehicle would, for a configuration that
// has passed Check. It returns the broker's certificate, if it was verified. The probe has its own
// client id and publishes nothing, so neither a running gateway nor the cloud notices it.
func (c Config) Probe(ctx context.Context, vehicle string, now *clock.Clock, timeout time.Duration) (server *x509.Certificate, err error) {
	running, stop := context.WithCancel(ctx)
	defer stop()
	o := c.withDefaults().clientOptions(vehicle+"-probe", Parts{Clock: now, Log: slog.New(slog.DiscardHandler)})
	credentials, explain, connected := o.Credentials, o.Explain, false
	o.Timeout, o.Subscription = timeout, wire.Down(vehicle)
	o.Receive, o.Oversized, o.Disconnected = func(string, []byte) {}, func(error) {}, func() {}
	o.Credentials = func() (*tls.Config, string, string, error) {
		config, username, password, err := credentials()
		if config != nil {
			verify := config.VerifyConnection
			config.VerifyConnection = func(cs tls.ConnectionState) error {
				err := verify(cs)
				if err == nil {
					server = cs.PeerCertificates[0]
				}
				return err
			}
		}
		return config, username, password, err
	}
	o.Connected = func() {
		connected = true
		stop()
	}
	o.Explain = func(cause error) error {
		err = explain(cause)
		stop()
		return err
	}
	if mqtt.New(o).Run(running); !connected && err == nil {
		err = ctx.Err()
	}
	return server, err
}
