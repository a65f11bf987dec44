package task

import "fmt"

// Cursor is a place in the stream of events. Its text is an event's id.
type Cursor struct {
	Position uint64 // of a Change
	Seen     int    // how many of that change's events have passed
}

// ParseCursor undoes String. For any other text it returns the zero Cursor, which is before all events.
func ParseCursor(text string) (c Cursor, ok bool) {
	if _, err := fmt.Sscanf(text+"\n", "%d.%d\n", &c.Position, &c.Seen); err != nil {
		return Cursor{}, false
	}
	return c, true
}

func (c Cursor) String() string { return fmt.Sprintf("%d.%d", c.Position, c.Seen) }
