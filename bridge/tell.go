package bridge

import "harnessgateway/internal/task"

// Tell reports the vehicle's health now if it has changed, rather than within a few seconds.
func (v *Vehicle) Tell() {
	if v.Up() && v.hasNews() {
		v.end.Say(task.Cloud)
	}
}
