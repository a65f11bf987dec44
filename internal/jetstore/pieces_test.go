package jetstore

import "testing"

func TestARepeatedEarlyPieceIsCountedOnce(t *testing.T) {
	var e early
	e.keep("other", 1, []byte("x"))
	piece := make([]byte, 1<<20)
	for range maxEarly/len(piece) + 1 {
		e.keep("repeated", 1, piece)
	}
	if other, repeated := e.take("other", 1), e.take("repeated", 1); len(other) != 1 || len(repeated) != len(piece) || e.bytes != 0 {
		t.Errorf("took %d and %d bytes, and %d are still counted", len(other), len(repeated), e.bytes)
	}
}
