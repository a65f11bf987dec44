package gateway

// alive returns unless the triggers' loop is stuck, or a lock of the inputs, the scheduler, the
// journal or the link is held for good. A full disk or a dead link is no matter for a restart.
func (g *gateway) alive() {
	g.vehicle.Load().Ping()
	g.status()
}
