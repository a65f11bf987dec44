package vehicle

// Ping returns once the loop that runs the triggers has come round, or has ended.
func (v *Vehicle) Ping() {
	select {
	case v.switches <- func() {}:
	case <-v.done:
	}
}
