package jetstore

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"harnessgateway/bridge"
	"harnessgateway/internal/codec"
)

type storedVehicle struct {
	Format   int             `cbor:"0,keyasint"`
	Presence bridge.Presence `cbor:"1,keyasint"`
}

// State implements bridge.Roster.
func (s *Store) State() uint32 { return s.state }

// SaveVehicle implements bridge.Roster.
func (s *Store) SaveVehicle(ctx context.Context, p bridge.Presence) error {
	data, err := codec.Marshal(storedVehicle{format, p})
	if err == nil {
		_, err = s.vehicles.Put(ctx, p.Vehicle, data)
	}
	return err
}

// Vehicles implements bridge.Roster.
func (s *Store) Vehicles(ctx context.Context) (list []bridge.Presence, err error) {
	w, err := s.vehicles.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, err
	}
	defer func() { _ = w.Stop() }() // the list is complete by then
	for entry := range w.Updates() {
		if entry == nil { // marks the end of what is stored
			return list, nil
		}
		var v storedVehicle
		if codec.Unmarshal(entry.Value(), &v) != nil || v.Format != format {
			return nil, fmt.Errorf("vehicle %s is not stored in format %d", entry.Key(), format)
		}
		list = append(list, v.Presence)
	}
	return nil, fmt.Errorf("the list of vehicles broke off: %w", context.Cause(ctx))
}
