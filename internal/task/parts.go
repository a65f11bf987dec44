package task

// Parts chooses what a reader gets of a finished task's data.
type Parts struct {
	Input, Output bool
	Decrypt       bool // or else an encrypted task comes without them
}
